package main

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

var (
	pyExports = regexp.MustCompile(`(?s)\n__all__ = \[(.*?)\]`)
	pyBackend = regexp.MustCompile(`\nNAME = ("\w+")`)
	pyField   = regexp.MustCompile(`(?m)^    ([a-z]\w*): ([^#=\n]*[^#=\s])`)
	pyBracket = regexp.MustCompile(`\[[^][]*\]`)
)

func pythonSource() string {
	return read(append(must(filepath.Glob("python/src/huddle/*.py")), must(filepath.Glob("python/src/huddle/*/*.py"))...)...)
}

// pythonNames lists the backend's name, the variables, and what __all__ exports: each
// function's parameters and each dataclass's fields.
func pythonNames(source string) (lines []string, err error) {
	add := func(format string, args ...any) { lines = append(lines, "python: "+fmt.Sprintf(format, args...)) }
	lines = variables(source)
	for _, name := range pyBackend.FindAllStringSubmatch(source, -1) {
		add("backend %s", name[1])
	}
	for _, list := range pyExports.FindAllStringSubmatch(source, -1) {
		for _, name := range items(strings.ReplaceAll(list[1], `"`, ""), ",") {
			function := regexp.MustCompile(`(?s)\ndef ` + name + `\((.*?)\) -> (.*?):\n`).FindStringSubmatch(source)
			class := regexp.MustCompile(`\nclass ` + name + `:\n((?:    .*\n|\n)*)`).FindStringSubmatch(source)
			switch {
			case function != nil:
				for _, parameter := range pythonParameters(function[1]) {
					add("def %s %s", name, parameter)
				}
				add("def %s returns %s", name, function[2])
			case class != nil:
				for _, field := range pyField.FindAllStringSubmatch(class[1], -1) {
					add("field %s.%s %s", name, field[1], field[2])
				}
			default:
				return nil, fmt.Errorf("the Python package exports %s, which is not a function or a plain class", name)
			}
		}
	}
	return lines, nil
}

// pythonParameters describes a list of parameters so that an optional one can be added.
func pythonParameters(list string) (lines []string) {
	for pyBracket.MatchString(list) { // Their commas are not the list's.
		list = pyBracket.ReplaceAllString(list, "")
	}
	keywords, required := false, 0
	for i, parameter := range items(list, ",") {
		name, _, _ := strings.Cut(parameter, ":")
		switch {
		case name == "*":
			keywords = true
			continue
		case keywords:
			lines = append(lines, "takes keyword "+name)
		default:
			lines = append(lines, fmt.Sprintf("takes %s as argument %d", name, i+1))
		}
		if !strings.Contains(parameter, "=") {
			required++
		}
	}
	return append(lines, fmt.Sprintf("requires %d", required))
}
