package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"testing"
)

func linesOf(t *testing.T, source string) []string {
	t.Helper()
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "p.go", "package p; "+source, 0)
	if err != nil {
		t.Fatal(err)
	}
	pkg, err := new(types.Config).Check("p", files, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return describe(pkg)
}

func TestOnlyIncompatibleChangesBreakALine(t *testing.T) {
	for _, c := range []struct {
		before, after string
		breaks        bool
	}{
		{"func F(a int) {}", "func F(b int) {}; func G() {}", false},
		{"type S struct{ A, b int }", "type S struct{ A, C int }; func (S) M() {}", false},
		{"type N interface{ int | int8 }", "type N interface{ int | int8 | uint }", false},
		{"func f() {}", "", false},
		{"func F() {}", "", true},
		{"func F(int) {}", "func F(int, ...int) {}", true},
		{"func F([]int) {}", "func F(...int) {}", true},
		{"func F[T any]() {}", "func F[T comparable]() {}", true},
		{"const A = 1", "const A = 2", true},
		{"type S struct{ A int }", "type S struct{ A int64 }", true},
		{"type S struct{ A int }", "type S struct{ A int; b []int }", true},
		{"type S int; func (S) M() {}", "type S int; func (*S) M() {}", true},
		{"type I interface{ M() }", "type I interface{ M(); N() }", true},
		{"type N interface{ int | ~int8 }", "type N interface{ int | int8 }", true},
	} {
		if broken := missing(linesOf(t, c.before), linesOf(t, c.after)); len(broken) > 0 != c.breaks {
			t.Errorf("from %q to %q, the broken lines are %q", c.before, c.after, broken)
		}
	}
}
