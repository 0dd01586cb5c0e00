package ddp_test

import (
	"os"
	"strings"
	"testing"
)

// TestDocsQuoteTheExamples checks that each Go block in the manual's pages is, apart
// from its indentation, a run of lines from a compiled example.
func TestDocsQuoteTheExamples(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return strings.NewReplacer("\t", "", "\r", "").Replace(string(text))
	}
	for page, examples := range map[string]string{"training.md": "example_test.go", "tensors.md": "../tensor/example_test.go"} {
		blocks := strings.Split(read("../../docs/"+page), "```go\n")[1:]
		if len(blocks) == 0 {
			t.Errorf("%s has no Go code", page)
		}
		for _, block := range blocks {
			if code, _, _ := strings.Cut(block, "```"); !strings.Contains(read(examples), "\n"+code) {
				t.Errorf("%s has code that is not in %s:\n%s", page, examples, code)
			}
		}
	}
}
