package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/job"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/host"
	"github.com/huddle/huddle/internal/machine/kernel"
	"github.com/huddle/huddle/internal/run/bench"
	"github.com/huddle/huddle/internal/run/self"
	"github.com/huddle/huddle/launch"
	"github.com/huddle/huddle/simd"
)

const benchHelp = `Usage: huddle bench [flags]

Times calls on this machine and checks their results. Each rank rewrites its
input before every call; up to 4 KiB the time includes that. A sample is the
slowest rank's mean, and the table shows the median sample. A size is that of
the larger buffer on one rank. algbw and busbw are as in nccl-tests, and so are
-b, -e, -f, -d, -o and -g; but -n counts ranks, and -iters counts calls.

Examples:
  huddle bench                                 allreduce, 8 B to 128 MiB
  huddle bench -n 8 -b 1k -e 64M -f 4          eight ranks, a range of sizes
  huddle bench -buffers alloc -d bfloat16      on memory from Alloc
  huddle bench -call allgather,alltoall -json  two calls, as JSON
  huddle bench -call all -sizes 256,1M         everything, at two sizes
  huddle bench -d all -o all -sizes 1M         every type, with its operators
  HUDDLE_RECIPE=movsb,chunk=64k huddle bench   pin the recipe of large calls

Calls:
  allreduce allreduceto allreducefunc reduce reducefunc scan broadcast barrier
  reducescatter reducescatterv reducescatterfunc allgather allgatherv
  gather gatherv scatter scatterv alltoall alltoallv
  allreducemany  on a separate buffer for every 4 KiB, up to 200 of them
  allgathermany reducescattermany broadcastmany
                 on a row for every 16 KiB, but from 64 to 512 of them
  allreducescaled reducescatterscaled
                 half the sum of a floating-point type, into float32
  pingpong       message latency: half a round trip, in pairs of ranks
  send           message bandwidth: one way, in pairs of ranks
  sendrecv       each rank sends to the next
  floor          no communication: each rank reads and writes its buffer once

Fields of -json, which may gain more:
  call type operator ranks kind buffers bound kernels  what was measured
  bytes count            the size, in bytes and in elements
  path                   inline, staged or direct
  recipe                 the one that won, as HUDDLE_RECIPE takes it
  samples_us time_us     every sample, and their median
  iterations             calls in a sample
  algbw_GBps busbw_GBps  the bandwidths
  wrong                  wrong elements, over all ranks
A call that has no operator, path or recipe leaves that field out.

Flags:
`

// benchRankVar marks the process ranks, which are this command again.
const benchRankVar = "HUDDLE_BENCH_RANK"

func benchCommand(args []string) error {
	spec, asJSON, err := parseBench(args)
	if err != nil {
		return err
	}
	rank := func(ctx context.Context, c *collective.Comm) error {
		var wrong int64
		err := spec.Measure(ctx, c, func(r bench.Row) error {
			if wrong += r.Wrong; asJSON {
				return json.NewEncoder(os.Stdout).Encode(r)
			}
			return printBenchRow(r)
		})
		if err == nil && wrong > 0 {
			err = fmt.Errorf("%d elements were wrong", wrong)
		}
		return err
	}
	if os.Getenv(benchRankVar) != "" {
		launch.Main(spec.Ranks, rank)
	}

	// The kernel would sooner kill a process than refuse it an ordinary slice.
	if err := host.CheckMemory(min(int64(bench.Room(spec.Cases...)), 1<<50) * int64(spec.Ranks)); err != nil {
		return fmt.Errorf("bench: %d ranks: %w; choose smaller sizes", spec.Ranks, err)
	}
	if !asJSON {
		printBenchHeader(spec)
	}
	if spec.Kind == bench.Goroutines {
		return collective.Run(context.Background(), spec.Ranks, rank)
	}
	// A rank that is bound sees one CPU, and could not work out that it is.
	argv := self.Argv(slices.Concat([]string{"bench", fmt.Sprint("-bind=", spec.Bind)}, args)...)
	opts := launch.Options{Size: spec.Ranks, Bind: spec.Bind, Env: []string{benchRankVar + "=1"}}
	return launch.Run(context.Background(), opts, argv[0], argv[1:]...)
}

func parseBench(args []string) (spec bench.Spec, asJSON bool, err error) {
	spec = bench.Spec{Kind: bench.Processes, SampleTime: 10 * time.Millisecond}
	if !job.Processes {
		spec.Kind = bench.Goroutines
	}
	sizes, types, ops := bench.Sizes, []kernel.Type{kernel.Float32}, []simd.Op{simd.Sum}
	first, last := sizes[0], slices.Max(sizes)
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	names := flags.String("call", "allreduce", "the `calls` to time, separated by commas, or \"all\"")
	flags.IntVar(&spec.Ranks, "n", 2, "use `N` ranks")
	each := flags.Int("g", 1, "multiply the ranks by `N`; above 1, -n defaults to 1")
	flags.StringVar(&spec.Kind, "kind", spec.Kind, "the `kind` of rank: processes or goroutines")
	flags.StringVar(&spec.Buffers, "buffers", bench.Ordinary, "the `kind` of buffer: ordinary or alloc")
	flags.BoolVar(&spec.Bind, "bind", false, "pin process ranks to cores (default: if each can have its own)")
	flags.Func("sizes", "a `list` of sizes (default 8,256,4k,64k,1M,16M,128M)", parsed(&sizes, bench.ParseSizes))
	flags.Func("b", "begin a range at this `size` (default 8)", parsed(&first, bench.ParseSize))
	flags.Func("e", "end the range at this `size` (default 128M)", parsed(&last, bench.ParseSize))
	factor := flags.Int("f", 2, "the `factor` between sizes of the range")
	flags.Func("d", "the element `type`, such as bfloat16 or int64, or \"all\" (default float32)", parsed(&types, parseTypes))
	flags.Func("o", "the `operator`: sum, mean, product, min, max, and, or, xor, or \"all\" (default sum)", parsed(&ops, parseOps))
	flags.IntVar(&spec.Samples, "samples", 15, "take `N` samples at each size")
	flags.Func("sample-time", "make each sample about this `long` (default 10ms)", durationFlag(&spec.SampleTime, 0))
	flags.IntVar(&spec.Iterations, "iters", 0, "make each sample exactly `N` calls instead")
	flags.BoolVar(&asJSON, "json", false, "print one JSON object a line instead of the table")
	if err := parseFlags(flags, benchHelp, args); err != nil {
		return spec, false, err
	}
	given := make(map[string]bool)
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	if *each > 1 && !given["n"] {
		spec.Ranks = 1
	}

	const maxSamples = 1_000_000 // Every rank holds the list.
	switch isRange := given["b"] || given["e"] || given["f"]; {
	case flags.NArg() > 0:
		err = fmt.Errorf("bench takes only flags; to time a call, use -call %s", flags.Arg(0))
	case spec.Ranks < 1 || *each < 1 || spec.Ranks > layout.MaxRanks / *each:
		err = fmt.Errorf("a job has from 1 to %d ranks, not -n %d times -g %d", layout.MaxRanks, spec.Ranks, *each)
	case spec.Kind != bench.Processes && spec.Kind != bench.Goroutines:
		err = fmt.Errorf("ranks are processes or goroutines, not %q", spec.Kind)
	case spec.Buffers != bench.Ordinary && spec.Buffers != bench.Alloc:
		err = fmt.Errorf("buffers are ordinary or alloc, not %q", spec.Buffers)
	case spec.Bind && spec.Kind != bench.Processes:
		err = errors.New("only process ranks can be bound to cores")
	case spec.Samples < 1 || spec.Samples > maxSamples || spec.Iterations < 0 || spec.SampleTime <= 0:
		err = fmt.Errorf("the samples, their time and their iterations must be positive, with at most %d samples", maxSamples)
	case isRange && given["sizes"]:
		err = errors.New("give either -sizes or a range with -b, -e and -f")
	case *factor < 2:
		err = errors.New("-f must be at least 2")
	case given["e"] && first > last:
		err = fmt.Errorf("the range ends at %d bytes, before it begins at %d", last, first)
	case isRange:
		for sizes = []int{first}; first <= last / *factor; sizes = append(sizes, first) {
			first *= *factor
		}
	}
	if err == nil {
		spec.Ranks *= *each
		spec.Bind = spec.Bind || !given["bind"] && spec.Kind == bench.Processes && bench.Fits(spec.Ranks)
		spec.Cases, err = benchCases(*names, types, ops, sizes, spec.Ranks)
	}
	if err != nil {
		err = usageError("%w", err)
	}
	return spec, asJSON, err
}

// benchCases returns every combination. Those that cannot run are left out where "all"
// has brought them in, but each call that is named must be left with one that can.
func benchCases(names string, types []kernel.Type, ops []simd.Op, sizes []int, ranks int) (cases []bench.Case, err error) {
	names = strings.ToLower(strings.NewReplacer("-", "", "_", "", " ", "").Replace(names))
	calls := strings.Split(names, ",")
	if names == "all" {
		calls = bench.Calls()
	}
	seen := make(map[bench.Case]bool)
	for _, call := range calls {
		var problem error
		for _, t := range types {
			for _, op := range ops {
				for _, size := range sizes {
					k, err := bench.Case{Call: call, Type: t, Op: op, Bytes: size}.For(ranks)
					if problem = cmp.Or(problem, err); err == nil && !seen[k] {
						cases, seen[k] = append(cases, k), true
					}
				}
			}
		}
		if names != "all" && !slices.ContainsFunc(cases, func(k bench.Case) bool { return k.Call == call }) {
			return nil, problem
		}
	}
	return cases, nil
}

// parseTypes reads "all", or an element type by its name in Go or in nccl-tests.
func parseTypes(name string) ([]kernel.Type, error) {
	name = strings.ToLower(name)
	alias := map[string]string{
		"half": "float16", "fp16": "float16", "bf16": "bfloat16",
		"float": "float32", "fp32": "float32", "double": "float64", "fp64": "float64",
	}[name]
	var all []kernel.Type
	for t := kernel.Int8; t <= kernel.Float64; t++ {
		if all = append(all, t); t.String() == cmp.Or(alias, name) {
			return []kernel.Type{t}, nil
		}
	}
	if name != "all" {
		return nil, fmt.Errorf("%q is not one of %v", name, all)
	}
	return all, nil
}

func parseOps(name string) ([]simd.Op, error) {
	if strings.EqualFold(name, "all") {
		return []simd.Op{simd.Sum, simd.Product, simd.Max, simd.Min, simd.Mean, simd.And, simd.Or, simd.Xor}, nil
	}
	op, err := simd.ParseOp(name)
	return []simd.Op{op}, err
}

// parsed returns a flag's function that stores what parse makes of its text.
func parsed[T any](dst *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*dst, err = parse(text)
		return err
	}
}

func printBenchHeader(s bench.Spec) {
	bound := ""
	if s.Bind {
		bound = " bound to cores"
	}
	fmt.Printf("# %d %s%s, %s buffers, %s kernels, median of %d samples\n", s.Ranks, s.Kind, bound, s.Buffers, simd.Level(), s.Samples)
	const format = "%-17s %11s %11s %8s %7s %6s %11s %7s %7s %6s  %s\n"
	fmt.Printf(format, "# call", "size", "count", "type", "redop", "path", "time", "algbw", "busbw", "#wrong", "recipe")
	fmt.Println(strings.TrimRight(fmt.Sprintf(format, "#", "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "", ""), " \n"))
}

func printBenchRow(r bench.Row) error {
	_, err := fmt.Printf("%-17s %11d %11d %8s %7s %6s %11.3f %7.2f %7.2f %6d  %s\n",
		r.Call, r.Bytes, r.Count, r.Type, cmp.Or(r.Operator, "-"), cmp.Or(r.Path, "-"), r.Time, r.AlgBW, r.BusBW, r.Wrong, cmp.Or(r.Recipe, "-"))
	return err
}
