package main

import (
	"cmp"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/huddle/huddle/internal/run/bench"
	"github.com/huddle/huddle/internal/run/inspect"
)

var (
	commandLine  = regexp.MustCompile(`(?m)^  ([a-z]+)  `)
	flagLine     = regexp.MustCompile(`(?m)^  (-[a-zA-Z][\w-]*)( \S)?`)
	variableName = regexp.MustCompile(`"(HUDDLE_\w+)["=]`)
	// These pass between copies of one program, or are for tests.
	privateName = regexp.MustCompile(`^HUDDLE_(TEST_.*|SELF_TEST|BENCH_.*)$`)
)

// commandFlags lists the huddle command's subcommands and flags, from its help.
func commandFlags() (lines []string) {
	help := goCommand("run", "./cmd/huddle", "help")
	for _, command := range commandLine.FindAllStringSubmatch(help, -1) {
		name := "command: huddle " + command[1]
		lines = append(lines, name)
		help := goCommand("run", "./cmd/huddle", command[1], "-h")
		for _, flag := range flagLine.FindAllStringSubmatch(help, -1) {
			line := name + " " + flag[1]
			if flag[2] != "" {
				line += " VALUE"
			}
			lines = append(lines, line)
		}
	}
	return lines
}

// outputFields lists what the huddle command prints with -json.
func outputFields() []string {
	return slices.Concat(
		jsonFields("json: huddle bench ", reflect.TypeFor[bench.Row]()),
		jsonFields("json: huddle inspect .jobs", reflect.TypeFor[[]inspect.Job]()),
		jsonFields("json: huddle top .jobs", reflect.TypeFor[[]inspect.Activity]()),
	)
}

// jsonFields returns a line for each number, string or boolean in a t, with its path
// as jq writes it.
func jsonFields(path string, t reflect.Type) (lines []string) {
	switch t.Kind() {
	case reflect.Pointer:
		return jsonFields(path, t.Elem())
	case reflect.Slice:
		return jsonFields(path+"[]", t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); field.IsExported() && name != "-" {
				lines = append(lines, jsonFields(path+"."+cmp.Or(name, field.Name), field.Type)...)
			}
		}
		return lines
	}
	return []string{path + " " + strings.TrimRight(t.Kind().String(), "0123456789")}
}

// goSource returns the source of the library and the command.
func goSource() string {
	const files = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	return read(items(goCommand("list", "-deps", "-f", files, "./cmd/huddle", "./collective/..."), "\n")...)
}

// variables lists the environment variables named in source, which is Go or Python.
func variables(source string) (lines []string) {
	for _, name := range variableName.FindAllStringSubmatch(source, -1) {
		if !privateName.MatchString(name[1]) {
			lines = append(lines, "variable: "+name[1])
		}
	}
	return lines
}
