package fashion

import (
	"bufio"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
)

// An IDX file of bytes is a header of big-endian 32-bit words, then the items. The
// words are idxBytes plus the number of dimensions, the number of items, and the
// shape of one item.
const idxBytes = 0x0800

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
	if want := append([]uint32{idxBytes + 1 + uint32(len(shape)), header[1]}, shape...); !slices.Equal(header, want) {
		return nil, fmt.Errorf("damaged, or another kind of file: the header is %v, not %v", header, want)
	}
	if header[1] == 0 {
		return nil, errors.New("it holds no items")
	}
	// The header is not trusted with the size of an allocation. Asking for one
	// byte more reaches gzip's checksum, and finds anything after the items.
	size := int64(1)
	for _, n := range header[1:] {
		size *= int64(n)
	}
	items, err := io.ReadAll(io.LimitReader(r, size+1))
	if err != nil {
		return nil, fmt.Errorf("damaged: %w", err)
	}
	if int64(len(items)) != size {
		return nil, fmt.Errorf("damaged: its length does not fit the %d items in its header", header[1])
	}
	return items, nil
}
