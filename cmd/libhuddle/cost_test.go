//go:build linux && cgo && (amd64 || arm64)

package main

import (
	"strconv"
	"strings"
	"testing"

	"github.com/huddle/huddle/collective"
)

// BenchmarkCall times an allreduce of 8 bytes on a group of one, from Go and from C.
func BenchmarkCall(b *testing.B) {
	w := build(b)
	program := w.compile(b, "testdata/cost.c", w.library)
	ctx, x := b.Context(), []float32{1, 2}
	c, err := collective.JoinEnv(ctx)
	if err != nil {
		b.Fatal(err)
	}
	defer c.Close()
	b.Run("from=go/with=nothing", func(b *testing.B) {
		for b.Loop() {
			if err := collective.AllReduce(ctx, c, x, collective.Sum); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("from=go/with=pieces", func(b *testing.B) {
		for pieces := [][]float32{x[1:], x[:1]}; b.Loop(); {
			if err := collective.AllReduceMany(ctx, c, pieces, collective.Sum); err != nil {
				b.Fatal(err)
			}
		}
	})
	for _, with := range []string{"nothing", "label", "interrupt", "pieces"} {
		b.Run("from=c/with="+with, func(b *testing.B) {
			ns, err := strconv.ParseFloat(strings.TrimSpace(run(b, program, with, strconv.Itoa(b.N))), 64)
			if err != nil {
				b.Fatal(err)
			}
			b.ReportMetric(ns/float64(b.N), "ns/op")
		})
	}
}
