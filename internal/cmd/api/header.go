package main

import (
	"fmt"
	"regexp"
	"strings"
)

var (
	cIgnored  = regexp.MustCompile(`(?s)/\*.*?\*/|#ifdef __cplusplus.*?#endif|#[^\n]*`)
	cBody     = regexp.MustCompile(`(?:typedef )?(enum|struct) \{(.*?)\} ?(\w*);`)
	cWord     = regexp.MustCompile(` ?\w+`)
	cTypeWord = regexp.MustCompile(`^ ?(typedef|struct|const|unsigned|void|char|int|long|float|double|huddle_\w+|\w+_t)$`)
)

// cDeclarations lists what a compiled C program depends on: each constant's value, each
// field's place, and each function's types. It knows only the C that huddle.h is written in.
func cDeclarations(source string) (lines []string) {
	add := func(format string, args ...any) { lines = append(lines, "c: "+fmt.Sprintf(format, args...)) }
	source = strings.Join(strings.Fields(cIgnored.ReplaceAllString(source, " ")), " ")
	for _, m := range cBody.FindAllStringSubmatch(source, -1) {
		kind, body, name := m[1], m[2], m[3]
		if kind == "enum" {
			for _, constant := range items(body, ",") {
				add("%s", strings.Join(strings.Fields("enum "+name+" "+constant), " "))
			}
			continue
		}
		fields := items(body, ";")
		for i, field := range fields {
			add("field %d of %s: %s", i+1, name, field)
		}
		if fields[0] != "size_t struct_size" { // Nothing would tell the library that it had grown.
			add("struct %s has %d fields", name, len(fields))
		}
	}
	for _, declaration := range items(cBody.ReplaceAllString(source, ""), ";") {
		add("%s", cWord.ReplaceAllStringFunc(declaration, func(word string) string {
			if cTypeWord.MatchString(word) {
				return word
			}
			return "" // a parameter's name
		}))
	}
	return lines
}

// items returns the parts of a list that are not blank.
func items(list, separator string) (parts []string) {
	for part := range strings.SplitSeq(list, separator) {
		if part = strings.TrimSpace(part); part != "" {
			parts = append(parts, part)
		}
	}
	return parts
}
