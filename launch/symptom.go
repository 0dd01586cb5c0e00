package launch

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"

	"github.com/huddle/huddle/collective"
)

var (
	abortedBy = regexp.MustCompile(collective.ErrAborted.Error() + ` by rank (\d+)`)
	// The rank with the bad argument gets an error in other words. This one breaks
	// nothing, so it is a symptom only in a rank's last line.
	peerInvalid = regexp.MustCompile(` ha(?:s|ve) an ` + collective.ErrInvalid.Error() + `(?: \(|: )`)
)

// symptomatic reports whether text, which rank has printed, holds an error that
// lays its failure on another rank.
func symptomatic(rank int, text []byte) bool {
	if bytes.Contains(text, []byte(collective.ErrPeerLost.Error())) {
		return true
	}
	// The rank that aborts a Comm gets the same error from it as its peers.
	for _, at := range abortedBy.FindAllSubmatchIndex(text, -1) {
		if origin(text[at[2]:at[3]], text[at[1]:]) != strconv.Itoa(rank) {
			return true
		}
	}
	return false
}

// origin returns the job's number for a member that an error names. Where the two
// differ, the rest of the error ends by saying so, perhaps some lines further on.
func origin(member, rest []byte) string {
	_, note, differs := bytes.Cut(rest, fmt.Appendf(nil, "(rank %s of this Comm is rank ", member))
	if !differs {
		return string(member)
	}
	number, _, _ := bytes.Cut(note, []byte(" "))
	return string(number)
}
