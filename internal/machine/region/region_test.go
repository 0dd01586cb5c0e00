package region

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// Regions are cut from one array, and each shows some bytes of one of two files.
func TestPlacesMatchTheBytesBehindThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const slots, slot = 40, 8
		type cell struct{ file, off int } // file 0 is the array itself
		mem, behind, files := make([]byte, slots*slot), make([]cell, slots*slot), []Space{0, NewSpace(), NewSpace()}
		order := make([]int, slots)
		for i := range order {
			order[i] = i
		}
		for _, i := range rapid.Permutation(order).Draw(t, "order") {
			file, off := rapid.IntRange(0, 2).Draw(t, "file"), rapid.IntRange(0, 3*slot).Draw(t, "off")
			r := &Region{Mem: mem[i*slot:][:slot], File: files[file], Off: int64(off), Shared: file != 0}
			r.Add()
			defer r.remove()
			if rapid.Bool().Draw(t, "removed") && r.remove() || file == 0 {
				file, off = 0, i*slot
			}
			for j := range slot {
				behind[i*slot+j] = cell{file, off + j}
			}
		}
		part := func() (lo, hi int) {
			lo = rapid.IntRange(0, len(mem)-1).Draw(t, "lo")
			return lo, lo + rapid.IntRange(0, slot-lo%slot).Draw(t, "len")
		}
		for range 20 {
			a, b := part()
			c, d := part()
			want := slices.ContainsFunc(behind[a:b], func(x cell) bool { return slices.Contains(behind[c:d], x) })
			if got := Overlap(mem[a:b], mem[c:d]); got != want {
				t.Fatalf("Overlap of %v and %v is %v", behind[a:b], behind[c:d], got)
			}
		}
	})
	if Version() != 0 {
		t.Errorf("with no regions left, the version is %d", Version())
	}
}

// A region goes exactly when it has been retired, and nothing that could be using it is left.
func TestRegionsLastAsLongAsTheirUsers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		type mapping struct {
			*Region
			users          int
			retired, freed bool
		}
		var mappings []*mapping
		var ends []func() // of the holds and tasks that are open
		use := func(release func(), used ...*mapping) {
			for _, m := range used {
				m.users++
			}
			ends = append(ends, func() {
				release()
				for _, m := range used {
					m.users--
				}
			})
		}
		live := func() []*mapping {
			return slices.DeleteFunc(slices.Clone(mappings), func(m *mapping) bool { return m.retired })
		}
		pick := func(t *rapid.T) *mapping {
			if len(live()) == 0 {
				t.Skip()
			}
			return live()[rapid.IntRange(0, len(live())-1).Draw(t, "region")]
		}
		defer func() {
			for _, end := range ends {
				end()
			}
			for _, m := range mappings {
				m.remove()
			}
		}()
		t.Repeat(map[string]func(*rapid.T){
			"add": func(*rapid.T) {
				m := new(mapping)
				m.Region = &Region{Mem: make([]byte, 16), Free: func() { m.freed = true }}
				m.Add()
				mappings = append(mappings, m)
			},
			"hold":    func(t *rapid.T) { m := pick(t); use(Hold(m.Mem[3:5]).Release, m) },
			"holdAll": func(*rapid.T) { use(HoldAll().Release, live()...) },
			"retire":  func(t *rapid.T) { m := pick(t); m.retired = true; m.AfterTasks(m.Release) },
			"end": func(t *rapid.T) {
				if len(ends) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(ends)-1).Draw(t, "user")
				ends[i]()
				ends = slices.Delete(ends, i, i+1)
			},
			"": func(t *rapid.T) {
				for i, m := range mappings {
					if m.freed != (m.retired && m.users == 0) {
						t.Fatalf("region %d: retired %v, with %d users, and freed %v", i, m.retired, m.users, m.freed)
					}
				}
			},
		})
	})
}

// Every region waits for every task, and each task that ends is the newest one left.
func TestEndingATaskMovesFewWaiters(t *testing.T) {
	const n = 2000
	regions, tasks, freed := make([]Region, n), make([]*Task, n), 0
	for i := range regions {
		regions[i].Mem, regions[i].Free = make([]byte, 1), func() { freed++ }
		regions[i].Add()
	}
	for i := range tasks {
		tasks[i] = HoldAll()
	}
	for i := range regions {
		regions[i].AfterTasks(regions[i].Release)
	}
	for _, task := range slices.Backward(tasks[1:]) {
		heap := task.waiting
		left, right, older := heap.left, heap.right, task.older
		if task.Release(); older.waiting != heap || heap.left != left || heap.right != right || freed != 0 {
			t.Fatalf("the waiters did not move as one, or %d regions have gone too soon", freed)
		}
	}
	if tasks[0].Release(); freed != n {
		t.Errorf("%d of %d regions have gone", freed, n)
	}
}

// Mappings come at rising addresses, which would make a plain search tree a list.
func TestTheListStaysShallow(t *testing.T) {
	const n = 10000
	mem, regions := make([]byte, n), make([]Region, n)
	for i := range regions {
		regions[i].Mem = mem[i : i+1]
		regions[i].Add()
		defer regions[i].remove()
	}
	var depth func(*node) int
	depth = func(n *node) int {
		if n == nil {
			return 0
		}
		return 1 + max(depth(n.left), depth(n.right))
	}
	if d := depth(list.Load()); d > 100 {
		t.Errorf("%d regions make a tree of depth %d", n, d)
	}
}
