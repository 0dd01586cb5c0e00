package launchenv

import (
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
)

// A rank's variables pass through a wrapper script to the program, and so they also pass
// to whatever the program starts. The program therefore claims every place that its
// environment offers, and its descendants inherit the claims. Each is a word: the place's
// id, the kind of claim, and the process's id. A launcher that such a descendant runs
// offers new places, which nobody has claimed.
const claimsVariable = "HUDDLE_JOINED"

// The kinds of claim.
const (
	started = "?" // A Go program has started. It may be the rank, or a wrapper that imports huddle.
	joined  = "="
)

// NoClaims is an entry for the environment of new ranks, which may be given the very
// place of a rank above them.
const NoClaims = claimsVariable + "="

// A library must not change its host's environment as it loads, since the host's threads
// may be reading it. The host's descendants find the library in /proc instead.
func init() {
	isLibrary := func(s debug.BuildSetting) bool { return s.Key == "-buildmode" && strings.HasPrefix(s.Value, "c-") }
	if build, ok := debug.ReadBuildInfo(); ok && !slices.ContainsFunc(build.Settings, isLibrary) {
		claim(started)
	}
}

// Claim makes this process the rank that its environment describes, unless an ancestor has a claim.
func Claim() {
	if claim(joined) {
		writeNote(notePID, int64(os.Getpid()))
	}
}

var claiming sync.Mutex

// claim reports whether it added any claim to the environment.
func claim(kind string) bool {
	claiming.Lock()
	defer claiming.Unlock()
	p := thisProcess()
	claims := p.claims(kind)
	return claims != p.get(claimsVariable) && os.Setenv(claimsVariable, claims) == nil
}

// claims returns p's list of claims, with one of this kind added for each free place.
func (p process) claims(kind string) string {
	claims := strings.Fields(p.get(claimsVariable))
	for _, id := range append(p.placeIDs(), p.markID()) {
		if word := id + kind + p.id; id != "" && p.isFree(id) && !slices.Contains(claims, word) {
			claims = append(claims, word)
		}
	}
	return strings.Join(claims, " ")
}

// claimed reports whether another process has a claim of this kind on a place.
func (p process) claimed(place, kind string) bool {
	return slices.ContainsFunc(strings.Fields(p.get(claimsVariable)), func(word string) bool {
		id, ok := strings.CutPrefix(word, place+kind)
		return ok && id != p.id
	})
}

func (p process) isFree(place string) bool {
	return !p.claimed(place, started) && !p.claimed(place, joined)
}
