package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"testing"
)

func compile(t *testing.T, source string) *types.Package {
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
	return pkg
}

func linesOf(t *testing.T, source string) []string {
	t.Helper()
	lines, err := describe(compile(t, source))
	if err != nil {
		t.Fatal(err)
	}
	return lines
}

func TestTypesWithoutLinesAreRefused(t *testing.T) {
	for _, source := range []string{
		"type s struct{ A int }; func F() *s { return nil }",
		"type s struct{ A int }; type S = s",
		"type n interface{ int }; type N interface{ n | int8 }",
	} {
		if lines, err := describe(compile(t, source)); err == nil {
			t.Errorf("%q was described as %q", source, lines)
		}
	}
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
		{"type S struct{ A int }", "type S struct{ A, b int }", false},
		{"type S struct{ e }; type e struct{ A int }", "type S struct{ A int }", false},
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
		{"type N interface{ int | int8 }", "type N interface{ int | int8; int }", true},
		{"type N interface{ int | int8 }", "type N interface{ int | int8; int | uint }", true},
		{"type N interface{ int }", "type N interface{ int8 }", true},
		{"type I interface{ M() }", "type I interface{ M(); comparable }", true},
		{"type I interface{ M() }", "type I interface{ M(); ~int }", true},
		{"type S struct{ A, b int }", "type S struct{ A int; b []int }", true},
		{"type S struct{ e }; type e struct{ A int }", "type S struct{ e }; type e struct{}", true},
		{"type S struct{ *e }; type e int; func (e) M() {}", "type S struct{ *e }; type e int", true},
		{"const A = 1.0000000001", "const A = 1.0000000002", true},
	} {
		if broken := missing(linesOf(t, c.before), linesOf(t, c.after)); len(broken) > 0 != c.breaks {
			t.Errorf("from %q to %q, the broken lines are %q", c.before, c.after, broken)
		}
	}
}
