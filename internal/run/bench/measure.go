package bench

import (
	"context"
	"time"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/engine"
	"github.com/huddle/huddle/simd"
)

// The kinds of rank and of buffer.
const (
	Processes  = "processes"
	Goroutines = "goroutines"
	Ordinary   = "ordinary"
	Alloc      = "alloc"
)

// Sizes are the standard sizes.
var Sizes = []int{8, 256, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 128 << 20}

// A Spec asks for each of Cases to be measured, in one job.
type Spec struct {
	Cases   []Case
	Ranks   int
	Kind    string // Processes or Goroutines
	Buffers string // Ordinary or Alloc
	Bind    bool   // process ranks are pinned to cores

	Samples    int
	Iterations int // calls in a sample; 0 is as many as fill SampleTime
	SampleTime time.Duration
}

// A Row is a line of the table. Its JSON is what "huddle bench -json" promises.
type Row struct {
	Call     string `json:"call"`
	Type     string `json:"type"`
	Operator string `json:"operator,omitempty"`
	Ranks    int    `json:"ranks"`
	Kind     string `json:"kind"`
	Buffers  string `json:"buffers"`
	Bound    bool   `json:"bound"`
	Kernels  string `json:"kernels"`

	Bytes      int       `json:"bytes"`
	Count      int       `json:"count"`
	Path       string    `json:"path,omitempty"`
	Recipe     string    `json:"recipe,omitempty"`
	Time       float64   `json:"time_us"`
	AlgBW      float64   `json:"algbw_GBps"`
	BusBW      float64   `json:"busbw_GBps"`
	Wrong      int64     `json:"wrong"` // over all ranks
	Iterations int       `json:"iterations"`
	Samples    []float64 `json:"samples_us"`
}

// Measure is one rank's part in s. Rank 0 reports a row for each case.
func (s Spec) Measure(ctx context.Context, c *collective.Comm, report func(Row) error) error {
	mem, err := Memory(c, Room(s.Cases...), s.Buffers == Alloc)
	if err != nil {
		return err
	}
	for _, k := range s.Cases {
		row, err := s.Row(ctx, c, k, k.Trial(ctx, c, mem))
		if err == nil && c.Rank() == 0 {
			err = report(row)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Row measures t, which k describes, on every rank.
func (s Spec) Row(ctx context.Context, c *collective.Comm, k Case, t *Trial) (r Row, err error) {
	r = Row{
		Call: k.Call, Type: k.Type.String(), Ranks: c.Size(), Kind: s.Kind, Buffers: s.Buffers, Bound: s.Bind, Kernels: simd.Level(),
		Bytes: k.Bytes, Count: k.Bytes / k.Type.Size(), Iterations: s.Iterations, Samples: make([]float64, s.Samples),
	}
	if k.has(reduces) {
		r.Operator = k.Op.String()
	}
	if s.Iterations > 0 {
		_, err = t.Sample(ctx, c, s.Iterations)
	} else {
		r.Iterations, err = t.WarmUp(ctx, c, s.SampleTime)
	}
	for i := 0; i < s.Samples && err == nil; i++ {
		if r.Samples[i], err = t.Sample(ctx, c, r.Iterations); k.has(twice) {
			r.Samples[i] /= 2
		}
	}
	if err != nil {
		return r, err
	}
	if r.Time = Median(r.Samples); r.Time > 0 {
		r.AlgBW = float64(k.Bytes) / r.Time / 1e3
		r.BusBW = r.AlgBW * k.busFactor(c.Size())
	}

	// The timed calls inherit the right answer, so check one more that does not.
	wrong := []int64{t.Wrong()}
	for _, out := range t.outputs {
		clear(out.mem)
	}
	if _, err := t.Time(1, func() error { return c.Barrier(ctx) }); err != nil {
		return r, err
	}
	wrong[0] = max(wrong[0], t.Wrong())
	recipe, chosen := (*engine.Comm)(c).Recipe()
	if k.has(local) {
		recipe, chosen = (*engine.Comm)(c).Mailbox().Recipe()
		chosen = chosen && !k.has(reduces) && k.Bytes >= tune.MinMail
	} else {
		r.Path = c.Stats().Path
	}
	if chosen {
		r.Recipe = recipe.String()
	}
	err = collective.AllReduce(ctx, c, wrong, collective.Sum)
	r.Wrong = wrong[0]
	return r, err
}
