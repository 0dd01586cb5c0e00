package fashion

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestSample(t *testing.T) {
	data, err := Load("")
	if err != nil {
		t.Fatal(err)
	}
	if data.Train.Len() != 1500 || data.Test.Len() != 500 {
		t.Fatalf("%d training and %d test images", data.Train.Len(), data.Test.Len())
	}
	// The published sets begin with these labels.
	if got := data.Train.Labels[:8]; !slices.Equal(got, []byte{9, 0, 0, 3, 0, 2, 7, 2}) {
		t.Errorf("training labels begin %v", got)
	}
	if got := data.Test.Labels[:8]; !slices.Equal(got, []byte{9, 2, 1, 1, 6, 1, 4, 6}) {
		t.Errorf("test labels begin %v", got)
	}
	image := make([]float32, Pixels)
	data.Train.Image(image, 0)
	if slices.Min(image) != 0 || slices.Max(image) != 1 {
		t.Errorf("pixels run from %v to %v", slices.Min(image), slices.Max(image))
	}
}

const (
	twoImages = "\x00\x00\x08\x03\x00\x00\x00\x02\x00\x00\x00\x1c\x00\x00\x00\x1c"
	twoLabels = "\x00\x00\x08\x01\x00\x00\x00\x02"
)

var pixels = strings.Repeat("ab", Pixels)

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(text)) // a bytes.Buffer takes everything
	w.Close()
	return packed.String()
}

// writeSet makes a small data set, with testLabels as its last file unless that
// is "missing".
func writeSet(t *testing.T, testLabels string) string {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"train-images-idx3-ubyte":    twoImages + pixels,
		"train-labels-idx1-ubyte.gz": twoLabels + "\x03\x09", // unpacked but not renamed
		"t10k-images-idx3-ubyte.gz":  gzipped(twoImages + pixels),
		"t10k-labels-idx1-ubyte":     testLabels,
	} {
		if content == "missing" {
			continue
		}
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestLoad(t *testing.T) {
	want := Data{Set{[]byte(pixels), []byte{3, 9}}, Set{[]byte(pixels), []byte{0, 1}}}
	if got, err := Load(writeSet(t, twoLabels+"\x00\x01")); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the labels are %v and %v, and the error %v", got.Train.Labels, got.Test.Labels, err)
	}
}

func TestBadFiles(t *testing.T) {
	packed := gzipped(twoLabels + "\x00\x01")
	for name, c := range map[string]struct{ content, want string }{
		"missing":      {"missing", "does not exist"},
		"empty":        {"", "cannot read the header"},
		"web page":     {"<html>Not found</html>", "another kind of file"},
		"short":        {twoLabels + "\x00", "length does not fit"},
		"long":         {twoLabels + "\x00\x01\x02", "length does not fit"},
		"huge count":   {"\x00\x00\x08\x01\xff\xff\xff\xff\x00", "length does not fit"},
		"no items":     {"\x00\x00\x08\x01\x00\x00\x00\x00", "no items"},
		"one label":    {"\x00\x00\x08\x01\x00\x00\x00\x01\x00", "has 2 images but"},
		"bad label":    {twoLabels + "\x00\x0a", "label 10"},
		"cut gzip":     {packed[:len(packed)-3], "damaged"},
		"bad checksum": {packed[:len(packed)-8] + "12345678", "checksum"},
	} {
		dir := writeSet(t, c.content)
		_, err := Load(dir)
		for _, want := range []string{dir, "t10k-labels-idx1-ubyte", c.want} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: error %v does not say %q", name, err, want)
			}
		}
	}
}
