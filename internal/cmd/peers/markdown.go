package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

func (all *results) huddles() []contender {
	return slices.DeleteFunc(slices.Clone(all.Contenders), func(c contender) bool { return c.id != huddle })
}

// markdown returns a table for each comparison, and then one of the targets.
func (all *results) markdown(list []comparison) string {
	var b strings.Builder
	fmt.Fprintf(&b, "# huddle and its peers\n\n%s. Times are in µs, and are medians of %d interleaved rounds.\n\n", all.Machine, all.Rounds)
	for _, c := range all.Contenders {
		fmt.Fprintln(&b, "-", strings.Join(strings.Fields(c.Name+" "+c.Version+" "+strings.Join(c.Env, " ")), " "))
	}
	targets := [][]string{{"Case", "Contender", "Geometric mean", "Worst", "Target", "Result"}}
	for _, cmp := range list {
		fmt.Fprintf(&b, "\n## %s\n\n%s", cmp.title, table(all.rows(cmp)))
		for _, h := range all.huddles() {
			if s := all.score(cmp, h); s.sizes > 0 {
				targets = append(targets, append([]string{cmp.title, h.Name}, s.cells(cmp)...))
			}
		}
	}
	if len(targets) > 1 {
		fmt.Fprintf(&b, "\n## Targets\n\nAgainst peers, a ratio is the fastest MPI's time over huddle's.\n\n%s", table(targets))
		if len(all.Failures) > 0 {
			b.WriteString("\nSome runs failed, so these results may leave out the fastest peer.\n")
		}
	}
	if len(all.Failures) > 0 {
		fmt.Fprintf(&b, "\n## Runs that failed\n\n```\n%s\n```\n", strings.Join(all.Failures, "\n"))
	}
	return b.String()
}

func (s score) cells(cmp comparison) []string {
	target := fmt.Sprintf("mean ≥ %.1f, worst ≥ %.1f", cmp.mean, cmp.worst)
	if cmp.base != nil {
		target = fmt.Sprintf("worst ≤ %.1f", cmp.worst)
	}
	result := "missed"
	if s.met {
		result = "met"
	}
	if s.sizes < len(cmp.scored) {
		result += fmt.Sprintf(" (%d of %d sizes run)", s.sizes, len(cmp.scored))
	}
	return []string{figure(s.mean), figure(s.worst) + " at " + sizeName(s.worstBytes), target, result}
}

// rows returns the cells of cmp's table, with no column that would be empty.
func (all *results) rows(cmp comparison) [][]string {
	rows := [][]string{{"Size"}}
	for _, bytes := range cmp.sizes {
		label := sizeName(bytes)
		if !slices.Contains(cmp.scored, bytes) {
			label += " (no target)"
		}
		rows = append(rows, []string{label})
	}
	column := func(title string, value func(bytes int) float64) {
		if slices.ContainsFunc(cmp.sizes, func(bytes int) bool { return !math.IsNaN(value(bytes)) }) {
			rows[0] = append(rows[0], title)
			for i, bytes := range cmp.sizes {
				rows[i+1] = append(rows[i+1], figure(value(bytes)))
			}
		}
	}
	huddles := all.huddles()
	for _, c := range all.Contenders {
		switch {
		case c.id == huddle:
			column(c.Name, func(bytes int) float64 { return all.time(c, cmp.ours, bytes) })
			if cmp.base != nil {
				column(c.Name+", base", func(bytes int) float64 { return all.time(c, *cmp.base, cmp.baseSize(bytes)) })
			}
		case cmp.base == nil:
			column(c.Name, func(bytes int) float64 { return all.time(c, cmp.ours.forPeers(), bytes) })
		}
	}
	for i, h := range huddles {
		title := "Ratio"
		if len(huddles) > 1 {
			title += ", " + h.Name
		}
		column(title, func(bytes int) float64 { return all.ratio(cmp, h, bytes) })
		if i > 0 {
			column(h.Name+" ÷ "+huddles[0].Name, func(bytes int) float64 {
				return all.time(h, cmp.ours, bytes) / all.time(huddles[0], cmp.ours, bytes)
			})
		}
	}
	return rows
}

// sizeName gives a size exactly, in the largest unit that divides it.
func sizeName(bytes int) string {
	units := []string{"B", "KiB", "MiB", "GiB"}
	for len(units) > 1 && bytes%kib == 0 {
		bytes, units = bytes/kib, units[1:]
	}
	return fmt.Sprint(bytes, " ", units[0])
}

// figure formats x with three digits, or all that come before the point.
func figure(x float64) string {
	if math.IsNaN(x) {
		return "-"
	}
	decimals := 0
	for limit := 100.0; x < limit && decimals < 3; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(x, 'f', decimals, 64)
}

// table formats rows, the first of which is the heading, to line up in a terminal too.
func table(rows [][]string) string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], len([]rune(cell)), 3)
		}
	}
	rule := []string{strings.Repeat("-", widths[0])}
	for _, width := range widths[1:] {
		rule = append(rule, strings.Repeat("-", width-1)+":")
	}
	var b strings.Builder
	for _, row := range slices.Insert(slices.Clone(rows), 1, rule) {
		fmt.Fprintf(&b, "| %-*s |", widths[0], row[0])
		for i, cell := range row[1:] {
			fmt.Fprintf(&b, " %*s |", widths[i+1], cell)
		}
		b.WriteByte('\n')
	}
	return b.String()
}
