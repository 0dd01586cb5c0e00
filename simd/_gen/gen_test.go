package main

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"golang.org/x/arch/arm64/arm64asm"
)

func TestCommittedFilesAreCurrent(t *testing.T) {
	for name, want := range generate() {
		got, err := os.ReadFile(filepath.Join(kernelDir, name))
		if err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(got, want) {
			t.Errorf("%s is out of date; run go generate ./internal/machine/kernel", name)
		}
	}
}

func TestWordsDisassembleToTheirComments(t *testing.T) {
	text := assembleNEON(neonKernels())
	words := regexp.MustCompile(`WORD \$(\w+) // (.*)`).FindAllStringSubmatch(string(text), -1)
	if all := bytes.Count(text, []byte("WORD")); all == 0 || len(words) != all {
		t.Fatalf("%d of %d WORDs have a comment", len(words), all)
	}
	for _, word := range words {
		code, err := strconv.ParseUint(word[1], 0, 32)
		if err != nil {
			t.Fatal(err)
		}
		instruction, err := arm64asm.Decode(binary.LittleEndian.AppendUint32(nil, uint32(code)))
		if err != nil {
			t.Errorf("%s: %v", word[0], err)
		} else if got := arm64asm.GNUSyntax(instruction); got != word[2] {
			t.Errorf("%s: disassembles to %s", word[0], got)
		}
	}
}
