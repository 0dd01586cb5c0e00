package launchenv

import (
	"fmt"
	"regexp"
	"slices"
)

// A place is what one launcher's variables say of a process.
type place struct {
	Env
	id  string // the same only for the same rank of the same launch
	err error  // why it cannot be joined
}

var alone = place{Env: Env{Size: 1, WorldSize: 1}}

// library finds the C library in a process's maps, also with a version in its name, or deleted.
var library = regexp.MustCompile(`(?m)/libhuddle[^/\n]*\.so\b[^/\n]*$`)

// places returns those of all the launchers whose variables p has.
func (p process) places() (places []place) {
	for _, l := range launchers {
		if l.present(p) {
			r := &reader{process: p}
			e := l.read(r)
			e.Launcher = l.name
			places = append(places, place{e, hashedName("place", e.Name, fmt.Sprint(e.Rank, e.Size, e.WorldSize)), r.result(l.name)})
		}
	}
	return places
}

func (p process) placeIDs() (ids []string) {
	for _, place := range p.places() {
		ids = append(ids, place.id)
	}
	return ids
}

// ownPlace returns the place that p should join at: that of the innermost launcher,
// unless the place is an ancestor's.
func (p process) ownPlace() place {
	free := slices.DeleteFunc(p.places(), func(pl place) bool { return p.claimed(pl.id, joined) })
	if len(free) == 0 {
		return alone
	}
	own, inLibrarysHost := free[0], false
	for above := range p.ancestors() {
		inherited := above.placeIDs()
		if !slices.Contains(inherited, own.id) || above.markID() != p.markID() {
			break
		}
		// A place that this ancestor lacks comes from a launcher further in. A wrapper that
		// merely copies the rank to some other variables leaves one that cannot be joined. One that
		// edits huddle's imitation of torchrun keeps its port, or the number of ranks on this host.
		inner := slices.IndexFunc(free, func(pl place) bool {
			edited := pl.Launcher == "torchrun" && p.get("ROLE_NAME") == Role &&
				(pl.Size == own.Size || p.get("MASTER_PORT") == above.get("MASTER_PORT"))
			return !slices.Contains(inherited, pl.id) && pl.WorldSize > 1 && (pl.err == nil && !edited || own.WorldSize == 1)
		})
		if inner >= 0 {
			own = free[inner]
			break
		}
		inLibrarysHost = inLibrarysHost || library.Match(above.file("maps"))
	}
	switch {
	case !inLibrarysHost && !p.claimed(own.id, started):
	case own.WorldSize == 1:
		return alone
	default: // The ancestor may be only a wrapper, and then a group of one would be a wrong answer.
		own.err = fmt.Errorf("rank %d's place under %s belongs to the program that started this one, which also uses huddle; "+
			"have that program join first and pass on its present environment or, if it is only a wrapper, exec this one", own.Rank, own.Launcher)
	}
	return own
}
