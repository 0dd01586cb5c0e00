// Package fashion reads Fashion-MNIST, Zalando's photographs of ten kinds of
// clothing, and embeds a small sample of it.
//
// The data is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research
// (https://github.com/zalandoresearch/fashion-mnist), copyright 2017 Zalando SE,
// under the MIT licence in sample/LICENSE.
package fashion

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

//go:generate go run ./gen /usr/share/datasets/fashion-mnist sample

const (
	// Side is the width and the height of an image.
	Side = 28
	// Pixels is the number of pixels in an image.
	Pixels = Side * Side
	// Classes is the number of different labels.
	Classes = 10
)

// Set is a list of labelled images.
type Set struct {
	Images []byte // Pixels for each image, row by row; 0 is the background
	Labels []byte // one for each image, below Classes
}

// Len returns the number of images.
func (s Set) Len() int { return len(s.Labels) }

// Image writes image i to dst[:Pixels], scaled to lie between 0 and 1.
func (s Set) Image(dst []float32, i int) {
	for j, pixel := range s.Images[i*Pixels : (i+1)*Pixels] {
		dst[j] = float32(pixel) / 255
	}
}

// Data is the images to learn from and the images to be tested on.
type Data struct{ Train, Test Set }

//go:embed sample/*.gz
var sample embed.FS

// Load reads the data set's four files, gzipped or not, from dir. If dir is "",
// it returns the embedded sample: the first 1,500 training and 500 test images.
func Load(dir string) (Data, error) {
	files := os.DirFS(dir)
	if dir == "" {
		dir = "sample"
		files, _ = fs.Sub(sample, dir) // fails only on a malformed name
	}
	train, err := readSet(files, "train")
	test, errTest := readSet(files, "t10k")
	if err = cmp.Or(err, errTest); err != nil {
		advice := "get a fresh copy"
		if errors.Is(err, fs.ErrNotExist) {
			advice = "Debian's dataset-fashion-mnist puts the files in /usr/share/datasets/fashion-mnist"
		}
		return Data{}, fmt.Errorf("fashion: in %s: %w; %s", dir, err, advice)
	}
	return Data{train, test}, nil
}

// readSet reads the two files whose names start with prefix.
func readSet(files fs.FS, prefix string) (s Set, err error) {
	images, labels := prefix+"-images-idx3-ubyte", prefix+"-labels-idx1-ubyte"
	if s.Images, err = readIDX(files, images, Side, Side); err != nil {
		return s, fmt.Errorf("%s: %w", images, err)
	}
	if s.Labels, err = readIDX(files, labels); err != nil {
		return s, fmt.Errorf("%s: %w", labels, err)
	}
	if n := len(s.Images) / Pixels; n != s.Len() {
		return s, fmt.Errorf("%s has %d images but %s has %d labels", images, n, labels, s.Len())
	}
	for i, label := range s.Labels {
		if label >= Classes {
			return s, fmt.Errorf("%s: image %d has label %d, but there are only %d classes", labels, i, label, Classes)
		}
	}
	return s, nil
}
