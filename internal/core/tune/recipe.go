package tune

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/huddle/huddle/internal/machine/bytesize"
	"github.com/huddle/huddle/internal/machine/cpu"
)

// A Recipe is a way to move a large call's bytes. None can change a result. A call ignores
// the fields that do not apply to it, and a number that is 0 leaves the choice to the call.
type Recipe struct {
	Direct    bool       // peers use the buffers themselves, where they can reach them
	Copy      cpu.Method // for the copies that are not woven
	Weave     bool       // a turn's reads and writes go together, a few cache lines of each at a time
	WriteBack bool       // a reader that stages nothing writes to each line of the lane that it has read
	Chunk     int32      // bytes that move in one step
	Ahead     uint8      // chunks in a lane or on a board at once
	Threads   uint8      // that share one rank's work
}

const (
	maxAhead = 16
	// MaxThreads is the most that a recipe can have.
	MaxThreads = 64
)

// String returns r as [ParseRecipe] reads it, such as "movsb,chunk=64k,ahead=4".
func (r Recipe) String() string {
	var words []string
	add := func(when bool, word string) {
		if when {
			words = append(words, word)
		}
	}
	add(r.Direct, "direct")
	add(true, r.Copy.String())
	add(r.Weave, "weave")
	add(r.WriteBack, "writeback")
	add(r.Chunk > 0 && r.Chunk%1024 == 0, fmt.Sprintf("chunk=%dk", r.Chunk/1024))
	add(r.Chunk%1024 != 0, fmt.Sprint("chunk=", r.Chunk))
	add(r.Ahead > 0, fmt.Sprint("ahead=", r.Ahead))
	add(r.Threads > 1, fmt.Sprint("threads=", r.Threads))
	return strings.Join(words, ",")
}

// ParseRecipe reads a list of words, separated by commas.
func ParseRecipe(text string) (r Recipe, err error) {
	for word := range strings.SplitSeq(strings.ToLower(text), ",") {
		if err := r.set(strings.TrimSpace(word)); err != nil {
			return Recipe{}, err
		}
	}
	return r, nil
}

func (r *Recipe) set(word string) (err error) {
	method, isMethod := cpu.ParseMethod(word)
	switch key, value, _ := strings.Cut(word, "="); {
	case isMethod:
		r.Copy = method
	case word == "direct":
		r.Direct = true
	case word == "weave":
		r.Weave = true
	case word == "writeback":
		r.WriteBack = true
	case key == "chunk":
		n, err := bytesize.Parse(value)
		if err != nil || n < 1 || n > maxChunk {
			return fmt.Errorf("%q needs a size from 1 to 1M", word)
		}
		r.Chunk = int32(n)
	case key == "ahead":
		r.Ahead, err = count(word, value, maxAhead)
	case key == "threads":
		r.Threads, err = count(word, value, MaxThreads)
	default:
		err = fmt.Errorf("%q is not one of direct, memmove, movsb, stream, weave, writeback, chunk=SIZE, ahead=N and threads=N", word)
	}
	return err
}

func count(word, value string, most int) (uint8, error) {
	n, err := strconv.Atoi(value)
	if err != nil || n < 1 || n > most {
		return 0, fmt.Errorf("%q needs a number from 1 to %d", word, most)
	}
	return uint8(n), nil
}
