// Package fashion reads Fashion-MNIST, Zalando's photographs of ten kinds of
// clothing, and embeds a small sample of it.
//
// The data is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research
// (https://github.com/zalandoresearch/fashion-mnist), copyright 2017 Zalando SE,
// under the MIT licence in sample/LICENSE.
package fashion

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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
	var data Data
	for _, part := range data.parts() {
		if err := part.read(files); err != nil {
			advice := "get a fresh copy"
			if errors.Is(err, fs.ErrNotExist) {
				advice = "Debian's dataset-fashion-mnist puts the files in /usr/share/datasets/fashion-mnist"
			}
			return Data{}, fmt.Errorf("fashion: in %s: %w; %s", dir, err, advice)
		}
	}
	return data, nil
}

// Save writes the four gzipped files that Load reads.
func (d Data) Save(dir string) error {
	for _, part := range d.parts() {
		err := errors.Join(
			writeIDX(filepath.Join(dir, part.images), part.Images, Side, Side),
			writeIDX(filepath.Join(dir, part.labels), part.Labels),
		)
		if err != nil {
			return fmt.Errorf("fashion: %w", err)
		}
	}
	return nil
}

// part is a Set and the names of its files.
type part struct {
	*Set
	images, labels string
}

func (d *Data) parts() []part {
	return []part{
		{&d.Train, "train-images-idx3-ubyte", "train-labels-idx1-ubyte"},
		{&d.Test, "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"},
	}
}

func (p part) read(files fs.FS) (err error) {
	if p.Images, err = readIDX(files, p.images, Side, Side); err != nil {
		return fmt.Errorf("%s: %w", p.images, err)
	}
	if p.Labels, err = readIDX(files, p.labels); err != nil {
		return fmt.Errorf("%s: %w", p.labels, err)
	}
	if images := len(p.Images) / Pixels; images != p.Len() {
		return fmt.Errorf("%s has %d images but %s has %d labels", p.images, images, p.labels, p.Len())
	}
	for i, label := range p.Labels {
		if label >= Classes {
			return fmt.Errorf("%s: image %d has label %d, but there are only %d classes", p.labels, i, label, Classes)
		}
	}
	return nil
}
