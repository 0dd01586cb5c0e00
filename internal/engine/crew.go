package engine

import (
	"runtime"
	"runtime/debug"
	"sync/atomic"

	"github.com/huddle/huddle/internal/core/tune"
	"github.com/huddle/huddle/internal/machine/cpu"
)

// A crew does a batch with as many threads as the recipe says. The caller cuts it into parts,
// and each is done by whoever claims it: usually the same helper every time, whose cache then
// holds that part of the lanes. The caller claims any that are left when it has done its own, so
// a helper that is slow to start holds up nothing.
//
// Helpers are goroutines, so they stay within the process's CPUs and GOMAXPROCS. They end with
// the call, or sooner if it has to wait, so between calls there are none.
type crew struct {
	// background counts the Starts and DoBesides that have not finished. While there are any, the program
	// is running beside the call, and keeps its CPUs.
	background atomic.Int32

	parts   [tune.MaxThreads]*part
	helpers int         // that the call may have; valid while working is set
	working atomic.Bool // a call that has shared out work is in progress

	// The batch being done. A thread may read these while it holds a part.
	batch       *batch
	recipe      tune.Recipe
	count, each int // parts; bytes in one

	left  atomic.Int32 // parts that are not done
	calls atomic.Int64 // of kernels
	// panicked is the value of a part's panic, such as a fault in a read-only buffer. The caller
	// passes it on once no thread is at work.
	panicked atomic.Pointer[any]
}

type part struct {
	ready    atomic.Bool // to be claimed
	attended atomic.Bool // it has a helper
	_        [120]byte
	batch    batch // a copy, because walking through a list of pieces changes the Buffer
	help     func()
}

const (
	// Parts are whole pages, and so whole cache lines and elements.
	partUnit = 4 << 10
	// A helper that finds no work in this many looks ends. That is about 100 µs.
	idleLooks = 4096
)

// do does b, and returns the number of kernel calls.
func (c *crew) do(b *batch, r tune.Recipe) (calls int) {
	n := b.length()
	if r.Threads <= 1 || n <= partUnit || c.background.Load() > 0 {
		return b.do(r, 0, n)
	}
	if !c.working.Load() {
		c.helpers = min(runtime.GOMAXPROCS(0), runtime.NumCPU()) - 1
		c.working.Store(true)
	}
	if c.helpers == 0 {
		return b.do(r, 0, n)
	}
	c.batch, c.recipe = b, r
	c.each = (n-1)/(int(r.Threads)*partUnit)*partUnit + partUnit
	c.count = (n-1)/c.each + 1
	for i := range c.count {
		if c.parts[i] == nil {
			c.parts[i] = &part{batch: newBatch(b.flow), help: func() { c.help(i) }}
		}
	}
	c.left.Store(int32(c.count))
	for i := 1; i < c.count; i++ {
		p := c.parts[i]
		p.ready.Store(true)
		if i <= c.helpers && p.attended.CompareAndSwap(false, true) {
			go p.help()
		}
	}
	c.work(0)
	for looks := 0; c.left.Load() > 0; looks++ {
		if looks < idleLooks {
			cpu.Pause()
		} else {
			runtime.Gosched()
		}
	}
	if v := c.panicked.Swap(nil); v != nil {
		panic(*v)
	}
	return int(c.calls.Swap(0))
}

// help is the life of the helper of part i.
func (c *crew) help(i int) {
	p := c.parts[i]
	defer p.attended.Store(false)
	debug.SetPanicOnFault(true)
	for looks := 0; looks < idleLooks && c.working.Load(); looks++ {
		if p.claim() {
			c.work(i)
			looks = 0
		}
		cpu.Pause()
	}
}

func (p *part) claim() bool { return p.ready.Load() && p.ready.CompareAndSwap(true, false) }

// work does part own, which the caller holds, and then any others that it can claim.
func (c *crew) work(own int) {
	count := c.count
	for k := range count {
		i := (own + k) % count
		if k == 0 || c.parts[i].claim() {
			c.doPart(i)
		}
	}
}

func (c *crew) doPart(i int) {
	b := &c.parts[i].batch
	defer func() {
		if v := recover(); v != nil {
			c.panicked.Store(new(v))
		}
		b.drop()
		c.left.Add(-1)
	}()
	b.set(c.batch)
	c.calls.Add(int64(b.do(c.recipe, i*c.each, (i+1)*c.each)))
}

// dismiss ends the call's helpers.
func (c *crew) dismiss() {
	if c.working.Load() {
		c.working.Store(false)
	}
}
