package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
)

// exported lists the API of the importable packages of the module in dir.
func exported(dir string) ([]string, error) {
	out, err := goCommand("list", "-C", dir, "-export", "-deps", "-f", "{{.ImportPath}}\t{{.Name}}\t{{.DepOnly}}\t{{.Export}}", "./...")
	if err != nil {
		return nil, err
	}
	compiled := map[string]string{}
	var public []string
	for line := range strings.Lines(out) {
		f := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		compiled[f[0]] = f[3]
		if f[1] != "main" && f[2] == "false" && f[3] != "" && !strings.Contains(f[0]+"/", "/internal/") {
			public = append(public, f[0])
		}
	}
	imp := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	var lines []string
	for _, path := range public {
		pkg, err := imp.Import(path)
		if err != nil {
			return nil, err
		}
		lines = append(lines, describe(pkg)...)
	}
	return lines, nil
}

// describe returns a line for each thing that pkg promises. Whatever may be added
// without breaking a program, such as a field or a method, has a line of its own.
// An interface has one line in all, so that a new method is a broken promise.
func describe(pkg *types.Package) []string {
	d := describer{pkg: pkg}
	for _, name := range pkg.Scope().Names() {
		switch obj := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			d.add(obj, "const %s %s = %v", name, d.typ(obj.Type()), obj.Val())
		case *types.Var:
			d.add(obj, "var %s %s", name, d.typ(obj.Type()))
		case *types.Func:
			d.add(obj, "func %s%s", name, d.signature(obj.Signature()))
		case *types.TypeName:
			if obj.Exported() {
				d.declaredType(obj)
			}
		}
	}
	return d.lines
}

type describer struct {
	pkg   *types.Package
	lines []string
}

func (d *describer) add(obj types.Object, format string, args ...any) {
	if obj.Exported() {
		d.lines = append(d.lines, d.pkg.Name()+": "+fmt.Sprintf(format, args...))
	}
}

func (d *describer) declaredType(obj *types.TypeName) {
	named, ok := obj.Type().(*types.Named)
	if !ok {
		d.add(obj, "type %s = %s", obj.Name(), d.typ(types.Unalias(obj.Type())))
		return
	}
	name := obj.Name() + d.typeParams(named.TypeParams())
	switch t := named.Underlying().(type) {
	case *types.Struct:
		d.add(obj, "type %s struct", name)
		opaque := slices.ContainsFunc(slices.Collect(t.Fields()), func(v *types.Var) bool { return !v.Exported() })
		if types.Comparable(t) && !opaque {
			d.add(obj, "type %s is comparable", name)
		}
		for field := range t.Fields() {
			d.add(field, "field %s.%s %s", obj.Name(), field.Name(), d.typ(field.Type()))
		}
	case *types.Interface:
		d.declaredInterface(obj, name, t)
	default:
		d.add(obj, "type %s %s", name, d.typ(t))
	}
	for method := range named.Methods() {
		d.add(method, "method (%s) %s%s", d.typ(method.Signature().Recv().Type()), method.Name(), d.signature(method.Signature()))
	}
}

func (d *describer) declaredInterface(obj *types.TypeName, name string, t *types.Interface) {
	var methods []string
	for method := range t.Methods() {
		methods = append(methods, method.Name()+d.signature(method.Signature()))
	}
	d.add(obj, "type %s interface{%s}", name, strings.Join(methods, "; "))
	for embedded := range t.EmbeddedTypes() {
		if union, ok := embedded.(*types.Union); ok { // A constraint may grow.
			for term := range union.Terms() {
				d.add(obj, "type %s admits %s", name, d.typ(types.NewUnion([]*types.Term{term})))
			}
		}
	}
}

// typ is types.TypeString without the names of parameters, which may change.
func (d *describer) typ(t types.Type) string {
	if sig, ok := t.(*types.Signature); ok {
		return "func" + d.signature(sig)
	}
	return types.TypeString(t, func(p *types.Package) string {
		if p == d.pkg {
			return ""
		}
		return p.Name()
	})
}

func (d *describer) signature(sig *types.Signature) string {
	params := d.tuple(sig.Params())
	if last := len(params) - 1; sig.Variadic() {
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	text := d.typeParams(sig.TypeParams()) + "(" + strings.Join(params, ", ") + ")"
	switch results := d.tuple(sig.Results()); len(results) {
	case 0:
		return text
	case 1:
		return text + " " + results[0]
	default:
		return text + " (" + strings.Join(results, ", ") + ")"
	}
}

func (d *describer) tuple(t *types.Tuple) (list []string) {
	for v := range t.Variables() {
		list = append(list, d.typ(v.Type()))
	}
	return list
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
