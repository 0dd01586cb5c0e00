// Gen cuts the embedded sample from the full Fashion-MNIST.
//
//	go run ./gen FULL_DIR SAMPLE_DIR
package main

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/huddle/huddle/examples/internal/fashion"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: gen FULL_DIR SAMPLE_DIR")
	}
	full, err := fashion.Load(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(save(full.Train, "train", 1500), save(full.Test, "t10k", 500)); err != nil {
		log.Fatal(err)
	}
}

// save writes the first n images and their labels. The full set is already shuffled.
func save(s fashion.Set, prefix string, n uint32) error {
	return errors.Join(
		write(prefix+"-images-idx3-ubyte.gz", s.Images[:n*fashion.Pixels], 0x803, n, fashion.Side, fashion.Side),
		write(prefix+"-labels-idx1-ubyte.gz", s.Labels[:n], 0x801, n))
}

// write writes a gzipped IDX file, whose header idx.go describes.
func write(name string, items []byte, header ...uint32) error {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if err := errors.Join(binary.Write(w, binary.BigEndian, header), binary.Write(w, binary.BigEndian, items), w.Close()); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(os.Args[2], name), packed.Bytes(), 0o666)
}
