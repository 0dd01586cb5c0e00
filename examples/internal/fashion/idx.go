package fashion

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
)

// An IDX file of bytes is a header of big-endian 32-bit words, then the items. The
// words are idxBytes plus the number of dimensions, the number of items, and the
// shape of one item.
const idxBytes = 0x0800

func idxHeader(items uint32, shape []uint32) []uint32 {
	return append([]uint32{idxBytes + 1 + uint32(len(shape)), items}, shape...)
}

func itemSize(shape []uint32) int64 {
	size := int64(1)
	for _, n := range shape {
		size *= int64(n)
	}
	return size
}

// readIDX returns the items of the file name or name.gz, which must have the
// given shape. Browsers unpack files without renaming them, so the content says
// whether a file is compressed.
func readIDX(files fs.FS, name string, shape ...uint32) ([]byte, error) {
	file, err := files.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		file, err = files.Open(name + ".gz")
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w, with or without .gz", fs.ErrNotExist)
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()

	buffered := bufio.NewReader(file)
	var r io.Reader = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		if r, err = gzip.NewReader(buffered); err != nil {
			return nil, fmt.Errorf("damaged: %w", err)
		}
	}
	header := make([]uint32, 2+len(shape))
	if err := binary.Read(r, binary.BigEndian, header); err != nil {
		return nil, fmt.Errorf("damaged: cannot read the header: %w", err)
	}
	if want := idxHeader(header[1], shape); !slices.Equal(header, want) {
		return nil, fmt.Errorf("damaged, or another kind of file: the header is %v, not %v", header, want)
	}
	if header[1] == 0 {
		return nil, errors.New("it holds no items")
	}
	// The header is not trusted with the size of an allocation. Asking for one
	// byte more reaches gzip's checksum, and finds anything after the items.
	size := int64(header[1]) * itemSize(shape)
	items, err := io.ReadAll(io.LimitReader(r, size+1))
	if err != nil {
		return nil, fmt.Errorf("damaged: %w", err)
	}
	if int64(len(items)) != size {
		return nil, fmt.Errorf("damaged: its length does not fit the %d items in its header", header[1])
	}
	return items, nil
}

// writeIDX writes items of the given shape to path.gz.
func writeIDX(path string, items []byte, shape ...uint32) error {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	header := idxHeader(uint32(int64(len(items))/itemSize(shape)), shape)
	if err := errors.Join(binary.Write(w, binary.BigEndian, header), binary.Write(w, binary.BigEndian, items), w.Close()); err != nil {
		return err
	}
	return os.WriteFile(path+".gz", packed.Bytes(), 0o666)
}
