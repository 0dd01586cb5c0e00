package host

import (
	"io/fs"
	"strings"
	"testing"
)

// countingFS counts the files that are opened.
type countingFS struct {
	fs.FS
	opened *int
}

func (c countingFS) Open(name string) (fs.File, error) {
	*c.opened++
	return c.FS.Open(name)
}

func TestMappingsNearTheLimitAreSeldomCounted(t *testing.T) {
	actual, opened := system, 0
	defer func() { system, mappings.limit = actual, 0 }()
	system = countingFS{tree("proc/sys/vm/max_map_count", "16000", "proc/self/maps", strings.Repeat("\n", 14997)), &opened}
	mappings.limit = 0
	for range 1000 {
		if err := CheckMapping(ForProgram); err != nil {
			t.Fatal(err)
		}
		Unmapped()
	}
	if opened != 2 {
		t.Errorf("making and dropping a mapping 1,000 times read %d files, and one count reads 2", opened)
	}
}
