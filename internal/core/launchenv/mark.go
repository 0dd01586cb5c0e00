package launchenv

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/huddle/huddle/internal/core/fault"
)

// A mark is a value in a rank's environment that no other rank on the machine has.
// It also leads to the notes: a file that the launcher holds open, in which each rank
// has a record to write. The way is through /proc, since a wrapper may close
// descriptors. A rank that cannot get there, as from a container, says nothing.
//
// Its fields are whether output is prefixed, the notes' name and path, and the rank.
const MarkVariable = "HUDDLE_MARK"

// A Note is what a rank has told its launcher. A field is 0 until it does.
type Note struct {
	PeerFailed int64 // when it was last handed a peer's failure, in Unix nanoseconds
	PID        int64 // the process that has joined
}

// Offsets in a Note.
const notePeerFailed, notePID, noteSize = 0, 8, 16

// MarkStem returns a rank's mark, less its number at the end. notes is a memfd of
// this process, with a unique name.
func MarkStem(prefixed bool, notes *os.File) string {
	return fmt.Sprintf("%t:%s:%s:", prefixed, notes.Name(), PathOf(notes))
}

// markID is what a process claims so that it alone writes its rank's notes. It is empty without a mark.
func (p process) markID() string {
	if !p.has(MarkVariable) {
		return ""
	}
	return hashedName("mark", p.get(MarkVariable))
}

// PathOf returns the path by which other processes can open a file of this one.
func PathOf(f *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd()) }

// Prefixed reports whether the launcher starts each of this rank's lines with its number.
func Prefixed() bool { return strings.HasPrefix(os.Getenv(MarkVariable), "true:") }

func writeNote(field, value int64) {
	if p := thisProcess(); !p.isFree(p.markID()) {
		return
	}
	var name, path string
	var rank int64
	_, mark, _ := strings.Cut(os.Getenv(MarkVariable), ":")
	_, err := fmt.Sscan(strings.ReplaceAll(mark, ":", " "), &name, &path, &rank)
	if target, _ := os.Readlink(path); err != nil || target != "/memfd:"+name+" (deleted)" {
		return
	}
	if notes, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
		defer notes.Close()
		_, _ = notes.WriteAt(binary.NativeEndian.AppendUint64(nil, uint64(value)), rank*noteSize+field) // A note is only a hint.
	}
}

// ReadNote returns a rank's record in the notes.
func ReadNote(notes io.ReaderAt, rank int) Note {
	var b [noteSize]byte
	_, _ = notes.ReadAt(b[:], int64(rank)*noteSize) // The file ends at the last field written.
	return Note{int64(binary.NativeEndian.Uint64(b[notePeerFailed:])), int64(binary.NativeEndian.Uint64(b[notePID:]))}
}

// aborted is when this process last aborted a group, in Unix nanoseconds.
var aborted atomic.Int64

// NoteAbort says that this process rank is about to abort a group. Peers may answer by
// aborting others, and for a second that does not make it their victim.
func NoteAbort() { aborted.Store(time.Now().UnixNano()) }

// NoteError tells the launcher if err, which a process rank is being handed, is a peer's
// fault. rank is its number in the job that err is about.
func NoteError(rank int, err error) {
	f, ok := errors.AsType[*fault.Fault](err)
	if !ok || slices.Contains(f.Origins, rank) || len(f.Origins) == 0 && !errors.Is(f, fault.ErrPeerLost) {
		return
	}
	if now := time.Now().UnixNano(); now-aborted.Load() > int64(time.Second) {
		writeNote(notePeerFailed, now)
	}
}
