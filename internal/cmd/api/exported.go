package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"path"
	"regexp"
	"strings"
)

const module = "github.com/huddle/huddle"

func isInternal(pkg string) bool { return strings.Contains(pkg+"/", "/internal/") }

// exported lists the API of the importable packages of the module in dir.
func exported(dir string) (lines []string) {
	out := goCommand("list", "-C", dir, "-export", "-deps", "-f", "{{.ImportPath}}\t{{.Name}}\t{{.DepOnly}}\t{{.Export}}", "./...")
	compiled := map[string]string{}
	var public []string
	for line := range strings.Lines(out) {
		f := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		compiled[f[0]] = f[3]
		if f[1] != "main" && f[2] == "false" && f[3] != "" && !isInternal(f[0]) {
			public = append(public, f[0])
		}
	}
	imp := importer.ForCompiler(token.NewFileSet(), "gc", func(name string) (io.ReadCloser, error) { return os.Open(compiled[name]) })
	for _, name := range public {
		pkg := must(imp.Import(name))
		lines = append(lines, must(describe(pkg))...)
	}
	return lines
}

// describe returns a line for each thing that pkg promises. Whatever may be added
// without breaking a program, such as a field or a method, has a line of its own.
// An interface has one line in all, so that a new method is a broken promise.
// It fails if pkg exposes a type that has no lines, and so could change unnoticed.
func describe(pkg *types.Package) ([]string, error) {
	d := describer{pkg: pkg}
	d.add("package %s", pkg.Path())
	for _, name := range pkg.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch obj := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			d.add("const %s %s = %s", name, d.typ(obj.Type()), obj.Val().ExactString())
		case *types.Var:
			d.add("var %s %s", name, d.typ(obj.Type()))
		case *types.Func:
			d.add("func %s%s", name, d.signature(obj.Signature()))
		case *types.TypeName:
			d.declaredType(obj)
		}
	}
	if d.hidden != nil {
		return nil, fmt.Errorf("%s exposes types that are not public: %s", pkg.Path(), strings.Join(d.hidden, ", "))
	}
	return d.lines, nil
}

type describer struct {
	pkg    *types.Package
	lines  []string
	hidden []string // the unexported and internal types that lines mention
}

func (d *describer) add(format string, args ...any) {
	d.lines = append(d.lines, d.pkg.Name()+": "+fmt.Sprintf(format, args...))
}

func (d *describer) declaredType(obj *types.TypeName) {
	named, ok := obj.Type().(*types.Named)
	if !ok {
		d.add("type %s = %s", obj.Name(), d.typ(types.Unalias(obj.Type())))
		return
	}
	name := obj.Name() + d.typeParams(named.TypeParams())
	switch t := named.Underlying().(type) {
	case *types.Interface:
		d.declaredInterface(name, t)
		return
	case *types.Struct:
		d.add("type %s struct", name)
		if types.Comparable(t) {
			d.add("type %s is comparable", name)
		}
		d.fields(obj.Name(), t, map[*types.Struct]bool{})
	default:
		d.add("type %s %s", name, d.typ(t))
	}
	// Method sets include what embedded types bring.
	onValue := types.NewMethodSet(named)
	for selection := range types.NewMethodSet(types.NewPointer(named)).Methods() {
		method, receiver := selection.Obj().(*types.Func), obj.Name()
		if onValue.Lookup(method.Pkg(), method.Name()) == nil {
			receiver = "*" + receiver
		}
		if method.Exported() {
			d.add("method (%s) %s%s", receiver, method.Name(), d.signature(method.Signature()))
		}
	}
}

// fields lists the exported fields of t, and of the structs that it embeds.
func (d *describer) fields(owner string, t *types.Struct, seen map[*types.Struct]bool) {
	seen[t] = true
	for field := range t.Fields() {
		inner := field.Type()
		if field.Exported() {
			d.add("field %s.%s %s", owner, field.Name(), d.typ(inner))
		}
		if pointer, ok := inner.(*types.Pointer); ok {
			inner = pointer.Elem()
		}
		if s, ok := inner.Underlying().(*types.Struct); ok && field.Embedded() && !seen[s] {
			d.fields(owner, s, seen)
		}
	}
}

// declaredInterface lets a constraint grow if it is one union. Anything else that
// limits its types is part of the interface's one line.
func (d *describer) declaredInterface(name string, t *types.Interface) {
	var parts []string
	for method := range t.Methods() {
		parts = append(parts, method.Name()+d.signature(method.Signature()))
	}
	grows := false
	for embedded := range t.EmbeddedTypes() {
		if inner, ok := embedded.Underlying().(*types.Interface); ok && inner.IsMethodSet() {
			continue
		}
		union, ok := embedded.(*types.Union)
		if !ok || grows {
			parts = append(parts, d.typ(embedded))
			continue
		}
		grows, parts = true, append(parts, "a union")
		for term := range union.Terms() {
			d.add("type %s admits %s", name, d.typ(types.NewUnion([]*types.Term{term})))
		}
	}
	d.add("type %s interface{%s}", name, strings.Join(parts, "; "))
}

// qualified matches a type's name after the path of its package.
var qualified = regexp.MustCompile(`(\w[\w./-]*)\.(\w+)`)

// typ is types.TypeString without the names of parameters, which may change. A type
// from another module keeps its package's whole path.
func (d *describer) typ(t types.Type) string {
	return qualified.ReplaceAllStringFunc(types.TypeString(unnamed(t), nil), func(full string) string {
		match := qualified.FindStringSubmatch(full)
		from, name := match[1], match[2]
		if isInternal(from) || !token.IsExported(name) {
			d.hidden = append(d.hidden, full)
		}
		switch {
		case from == d.pkg.Path():
			return name
		case strings.HasPrefix(from, module+"/"):
			return path.Base(from) + "." + name
		}
		return full
	})
}

// unnamed returns t, but a function without its type parameters or the names of its parameters.
func unnamed(t types.Type) types.Type {
	sig, ok := t.(*types.Signature)
	if !ok {
		return t
	}
	strip := func(tuple *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range tuple.Variables() {
			vars = append(vars, types.NewParam(token.NoPos, nil, "", unnamed(v.Type())))
		}
		return types.NewTuple(vars...)
	}
	return types.NewSignatureType(nil, nil, nil, strip(sig.Params()), strip(sig.Results()), sig.Variadic())
}

func (d *describer) signature(sig *types.Signature) string {
	return d.typeParams(sig.TypeParams()) + strings.TrimPrefix(d.typ(sig), "func")
}

func (d *describer) typeParams(params *types.TypeParamList) string {
	var list []string
	for p := range params.TypeParams() {
		list = append(list, p.Obj().Name()+" "+d.typ(p.Constraint()))
	}
	if list == nil {
		return ""
	}
	return "[" + strings.Join(list, ", ") + "]"
}
