package tier

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/x448/float16"

	"github.com/huddle/huddle/collective"
	"github.com/huddle/huddle/collective/tensor"
	"github.com/huddle/huddle/internal/core/job"
	"github.com/huddle/huddle/internal/testkit/ranktest"
	"github.com/huddle/huddle/simd"
)

// A guarantee is a case of testdata/guarantees.json, which testdata/README.md describes.
type guarantee struct {
	Name  string
	Hosts []int
	Call  json.RawMessage
	Ranks []json.RawMessage
}

// A part is one rank's call in a guarantee.
type part struct {
	Kind, DType, Op string
	Root            int
	Src, Dst, Want  []number
	Same            bool
	Error, Does     string
}

type number float64

func (n *number) UnmarshalJSON(text []byte) error {
	if string(text) == `"nan"` {
		*n = number(math.NaN())
		return nil
	}
	return json.Unmarshal(text, (*float64)(n))
}

func decode(t *testing.T, text []byte, into any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		t.Fatal(err)
	}
}

// named returns the value that prints as name, or 0.
func named[T interface {
	~uint8
	String() string
}](name string) T {
	for v := T(1); v != 0; v++ {
		if v.String() == name {
			return v
		}
	}
	return 0
}

func convert[T tensor.Number](values []number, f func(number) T) tensor.Tensor {
	data := make([]T, len(values))
	for i, v := range values {
		data[i] = f(v)
	}
	return tensor.Of(data)
}

func (p part) tensor(values []number) tensor.Tensor {
	switch d := named[tensor.DType](p.DType); {
	case values == nil:
		return tensor.Tensor{}
	case d == tensor.Int8:
		return convert(values, func(v number) int8 { return int8(v) })
	case d == tensor.Uint8:
		return convert(values, func(v number) uint8 { return uint8(v) })
	case d == tensor.Int32:
		return convert(values, func(v number) int32 { return int32(v) })
	case d == tensor.Int64:
		return convert(values, func(v number) int64 { return int64(v) })
	case d == tensor.Float16:
		return convert(values, func(v number) float16.Float16 { return float16.Fromfloat32(float32(v)) })
	case d == tensor.BFloat16:
		return convert(values, func(v number) simd.BFloat16 { return simd.NewBFloat16(float32(v)) })
	case d == tensor.Float32:
		return convert(values, func(v number) float32 { return float32(v) })
	case d == tensor.Float64:
		return convert(values, func(v number) float64 { return float64(v) })
	}
	panic("the test lacks the type " + p.DType)
}

// holds reports whether t has those values, taking any NaN of a float32 for any other.
func (p part) holds(t tensor.Tensor, values []number) bool {
	if got, err := tensor.As[float32](t); err == nil {
		return slices.EqualFunc(got, values, func(g float32, w number) bool {
			return g == float32(w) || math.IsNaN(float64(g)) && math.IsNaN(float64(w))
		})
	}
	return bytes.Equal(t.Data, p.tensor(values).Data)
}

func (p part) call() tensor.Call {
	c := tensor.Call{Kind: named[tensor.Kind](p.Kind), Op: named[tensor.Op](p.Op), Root: p.Root, Dst: p.tensor(p.Dst), Src: p.tensor(p.Src)}
	if c.Kind == tensor.AllReduce || c.Kind == tensor.Reduce {
		c.Src = c.Dst
	}
	return c
}

// succeedsOrIsRefused checks a call that works or is refused.
func (p part) succeedsOrIsRefused(ctx context.Context, b tensor.Backend) error {
	c, want := p.call(), p.Want
	if want == nil {
		want = p.Dst
	}
	err := b.Do(ctx, c)
	switch kind := map[string]error{"invalid": collective.ErrInvalid, "mismatch": collective.ErrMismatch}[p.Error]; {
	case !errors.Is(err, kind):
		return fmt.Errorf("got %v, want %v", err, kind) //nolint:errorlint // either may be nil
	case p.Src != nil && !p.holds(c.Src, p.Src):
		return fmt.Errorf("src has changed to the bytes %x", c.Src.Data)
	case p.Same:
		first := tensor.Of(slices.Clone(c.Dst.Data))
		if err := b.Do(ctx, tensor.Call{Kind: tensor.Broadcast, Dst: first}); err != nil {
			return err
		}
		if !bytes.Equal(c.Dst.Data, first.Data) || p.holds(c.Dst, p.Dst) {
			return fmt.Errorf("dst has the bytes %x, and rank 0's has %x", c.Dst.Data, first.Data)
		}
	case !p.holds(c.Dst, want):
		return fmt.Errorf("dst has the bytes %x, want %v", c.Dst.Data, want)
	}
	sum := []int32{1}
	if err := b.Do(ctx, allReduce(tensor.Of(sum), collective.Sum)); err != nil || sum[0] != 4 {
		return errors.Join(fmt.Errorf("the next sum is %d", sum[0]), err)
	}
	return nil
}

// breaks checks a call that must fail with one of the kinds, as must the next.
func (p part) breaks(ctx context.Context, b tensor.Backend, kinds ...error) error {
	for _, c := range []tensor.Call{p.call(), barrier} {
		if err := b.Do(ctx, c); !slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }) {
			return fmt.Errorf("%v: got %v, want one of %v", c, err, kinds) //nolint:errorlint // err may be nil
		}
	}
	return nil
}

func TestGuarantees(t *testing.T) {
	text, err := os.ReadFile("testdata/guarantees.json")
	if err != nil {
		t.Fatal(err)
	}
	var table []guarantee
	decode(t, text, &table)
	for _, g := range table {
		t.Run(g.Name, func(t *testing.T) {
			layout := ""
			for host, n := range g.Hosts {
				layout += strings.Repeat("abcd"[host:][:1], n)
			}
			parts := make([]part, len(g.Ranks))
			for r := range parts {
				decode(t, g.Call, &parts[r])
				decode(t, g.Ranks[r], &parts[r])
			}
			switch does := func(what string) int { return slices.IndexFunc(parts, func(p part) bool { return p.Does == what }) }; {
			case does("die") >= 0:
				withADeath(t, layout, parts, does("die"))
			case does("stall") >= 0:
				withAStall(t, layout, parts, does("stall"))
			default:
				onHosts(t, layout, nil, func(ctx context.Context, b *backend, _ func() error) error {
					return parts[b.rank].succeedsOrIsRefused(ctx, b)
				})
			}
		})
	}
}

func withAStall(t *testing.T, layout string, parts []part, late int) {
	onHosts(t, layout, nil, func(ctx context.Context, b *backend, meet func() error) error {
		if b.rank == late {
			return errors.Join(meet(), parts[late].breaks(ctx, b, collective.ErrAborted))
		}
		if b.rank == 0 { // The others have no deadline, so they must hear of this rank's.
			short, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
			defer cancel()
			return errors.Join(parts[0].breaks(short, b, context.DeadlineExceeded), meet())
		}
		return errors.Join(parts[b.rank].breaks(ctx, b, collective.ErrAborted), meet())
	})
}

func withADeath(t *testing.T, layout string, parts []part, dead int) {
	if !job.Processes {
		t.Skip("needs process ranks")
	}
	ranks := ranktest.Start(t, len(parts), nil, ranktest.Joined(func(ctx context.Context, c *collective.Comm) error {
		net, err := tensor.Shared(c).Split(ctx, 0, 0)
		if err != nil {
			return err
		}
		b, err := New(ctx, net, layout[c.Rank():][:1])
		if err != nil {
			return err
		}
		defer b.Close()
		if err := c.Barrier(ctx); err != nil {
			return err
		}
		if c.Rank() != dead {
			return parts[c.Rank()].breaks(ctx, b, collective.ErrPeerLost)
		}
		self, err := os.FindProcess(os.Getpid())
		if err != nil {
			return err
		}
		return self.Kill()
	}))
	for _, r := range slices.Delete(ranks, dead, dead+1) {
		r.Check(t)
	}
}
