//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"

	"github.com/huddle/huddle/internal/run/bench"
)

// The colours are mid-tones on no background, to suit light and dark pages alike.
const ink = "#7b828c"

type curve struct {
	contender
	times []float64 // µs, at each of the chart's sizes
}

// chart draws a suite of one call, at the distance where the most sizes can be judged.
func (all results) chart(s suite) (string, error) {
	var rows []row
	var at distance
	for d := range moved {
		if judged := slices.DeleteFunc(s.rows(), func(r row) bool { _, ok := all.judge(r, d); return !ok }); len(judged) > len(rows) {
			rows, at = judged, d
		}
	}
	if len(rows) < 2 {
		return "", errors.New("there were too few turns for a chart; raise -time")
	}
	slices.SortFunc(rows, func(a, b row) int { return a.Bytes - b.Bytes })
	rows = slices.Compact(rows)
	var curves []curve
	for _, c := range all.contenders {
		if c.canRun(s.ranks) {
			v := curve{contender: c}
			for _, r := range rows {
				v.times = append(v.times, bench.Median(all.turns[heat{r, at, c.name}]))
			}
			curves = append(curves, v)
		}
	}
	return draw(fmt.Sprintf("Time of one %s, %d processes, %s, on %s", s.calls[0], s.ranks, strings.ToLower(distanceNames[at]), cpuName()), rows, curves), nil
}

// draw plots time against size, both on logarithmic axes, and names each curve
// at its end.
func draw(title string, rows []row, curves []curve) string {
	const width, height, left, right, top, bottom, lineHeight = 800, 460, 70, 660, 45, 405, 16
	var times []float64
	for _, c := range curves {
		times = append(times, c.times...)
	}
	lo, hi := math.Floor(math.Log10(slices.Min(times))), math.Floor(math.Log10(slices.Max(times)))+1
	first, last := float64(rows[0].Bytes), float64(rows[len(rows)-1].Bytes)
	x := func(r row) float64 { return left + (right-left)*math.Log(float64(r.Bytes)/first)/math.Log(last/first) }
	y := func(time float64) float64 { return bottom - (bottom-top)*(math.Log10(time)-lo)/(hi-lo) }

	var b strings.Builder
	text := func(x, y float64, anchor, colour, s string) {
		fmt.Fprintf(&b, `<text x="%.1f" y="%.1f" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y+4, anchor, colour, html.EscapeString(s))
	}
	grid := func(path string, at float64) {
		fmt.Fprintf(&b, `<path d="`+path+`" stroke="%s" stroke-opacity="0.25"/>`+"\n", at, ink)
	}
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13">`+"\n", width, height)
	fmt.Fprintf(&b, "<title>%s</title>\n", html.EscapeString(title))
	text(left, 20, "start", ink, title)
	text((left+right)/2, height-15, "middle", ink, "buffer size")
	for decade := lo; decade <= hi; decade++ {
		time := math.Pow(10, decade)
		grid(fmt.Sprintf("M%d %%.1fH%d", left, right), y(time))
		text(left-8, y(time), "end", ink, powerOfTen(int(decade)))
	}
	labelled := math.Inf(-1)
	for _, r := range rows {
		grid(fmt.Sprintf("M%%.1f %dV%d", top, bottom), x(r))
		if x(r)-labelled > 60 {
			labelled = x(r)
			text(labelled, bottom+16, "middle", ink, sizeName(r.Bytes))
		}
	}

	end := func(c curve) float64 { return y(c.times[len(rows)-1]) }
	labelY := math.Inf(-1)
	for _, c := range slices.SortedFunc(slices.Values(curves), func(a, b curve) int { return cmp.Compare(end(a), end(b)) }) {
		style := `stroke-width="1.5"`
		if c.mpi == nil {
			style = `stroke-width="3"`
		}
		var line []string
		for i, r := range rows {
			line = append(line, fmt.Sprintf("%.1f,%.1f", x(r), y(c.times[i])))
			fmt.Fprintf(&b, `<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`+"\n", x(r), y(c.times[i]), c.colour)
		}
		fmt.Fprintf(&b, `<polyline points="%s" fill="none" stroke="%s" %s/>`+"\n", strings.Join(line, " "), c.colour, style)
		labelY = max(end(c), labelY+lineHeight)
		fmt.Fprintf(&b, `<path d="M%d %.1fh22" stroke="%s" %s/>`+"\n", right+10, labelY, c.colour, style)
		text(right+38, labelY, "start", c.colour, c.name)
	}
	return b.String() + "</svg>\n"
}

// powerOfTen names 10^n µs.
func powerOfTen(n int) string {
	units := []string{"ns", "µs", "ms", "s"}
	i := min(max(n+3, 0)/3, len(units)-1)
	return fmt.Sprintf("%g %s", math.Pow10(n+3-3*i), units[i])
}
