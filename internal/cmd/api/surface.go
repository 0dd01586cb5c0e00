package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
)

var (
	commandLine  = regexp.MustCompile(`(?m)^  ([a-z]+)  `)
	flagLine     = regexp.MustCompile(`(?m)^  (-[a-zA-Z][\w-]*)`)
	variableName = regexp.MustCompile(`"(HUDDLE_[A-Z_]+)["=]`)
	// These pass between copies of one program, or are for tests.
	privateName = regexp.MustCompile(`^HUDDLE_(TEST_.*|SELF_TEST|BENCH_.*)$`)
)

func goCommand(args ...string) (string, error) {
	cmd := exec.Command("go", args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w", strings.Join(args, " "), err)
	}
	return string(out), nil
}

// commandFlags lists the huddle command's subcommands and flags, from its help.
func commandFlags() (lines []string, err error) {
	help, err := goCommand("run", "./cmd/huddle", "help")
	if err != nil {
		return nil, err
	}
	for _, command := range commandLine.FindAllStringSubmatch(help, -1) {
		name := "command: huddle " + command[1]
		lines = append(lines, name)
		if help, err = goCommand("run", "./cmd/huddle", command[1], "-h"); err != nil {
			return nil, err
		}
		for _, flag := range flagLine.FindAllStringSubmatch(help, -1) {
			lines = append(lines, name+" "+flag[1])
		}
	}
	return lines, nil
}

// variables lists the environment variables named in the source of the library
// and the command.
func variables() (lines []string, err error) {
	const files = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	out, err := goCommand("list", "-deps", "-f", files, "./cmd/huddle", "./collective/...")
	if err != nil {
		return nil, err
	}
	for _, path := range strings.FieldsFunc(out, func(r rune) bool { return r == '\n' }) {
		source, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		for _, name := range variableName.FindAllStringSubmatch(string(source), -1) {
			if !privateName.MatchString(name[1]) {
				lines = append(lines, "variable: "+name[1])
			}
		}
	}
	return lines, nil
}
