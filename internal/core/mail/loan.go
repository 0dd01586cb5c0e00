package mail

import (
	"runtime"

	"github.com/huddle/huddle/internal/core/fault"
	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/machine/buffer"
)

// A long message can be copied once if its sender can reach the receive's buffer: any slice
// of a goroutine rank, or memory from Alloc. The receiver lends the buffer with its
// grant. The sender fills it a stride at a time, changing Link.Loan with a
// compare-and-swap before and after each, and then says so through the ring. A receiver
// that gives up recalls the loan, so that no further stride begins.
//
// The receiver could read the sender's buffer instead. But the sender must then win
// every line back when it next writes there, which can cost more than a second copy.

// lendable reports whether peers can reach dst, and if they are processes, where it lies.
func (b *Box) lendable(dst []byte) (ref layout.Ref, ok bool) {
	if b.g.Job.InProcess() {
		return ref, true
	}
	whole := buffer.Of(dst)
	if refs, ok := b.g.Job.Locate(make([]layout.Ref, 0, 1), &whole); ok && len(refs) == 1 {
		return refs[0], true
	}
	return ref, false
}

// expectsLoan reports whether a SendRecv does better to wait for a loan than to be eager. A rank
// whose own buffer can be lent expects the same of its peer. The copy that this saves pays for a
// rendezvous from about twice the eager limit, unless two ranks can pass trays between their CPUs.
func (b *Box) expectsLoan(send, recv *Request) (ok bool) {
	if len(send.Data) >= 2*b.plan.Eager && (!send.mutual || b.g.Plan.Crowd > 1) {
		_, ok = b.lendable(recv.Data)
	}
	return ok
}

// lend tells l's sender, before a grant, whether it may write to the receive's buffer.
func (b *Box) lend(l *inLink, dst []byte) {
	ref, ok := b.lendable(dst)
	l.lent = ok && len(dst) > b.plan.Eager
	switch {
	case !l.lent:
		l.shared.Loan.Store(layout.LoanNone)
		return
	case b.g.Job.InProcess():
		l.loan.Dst = buffer.Of(dst)
	default:
		l.shared.Into = ref
	}
	l.shared.Loan.Store(layout.LoanOut)
}

// followLoan notes how much the sender has written.
func (b *Box) followLoan(l *inLink) {
	t := l.claims.first().taker
	if n := int(l.shared.Loan.Load()/layout.LoanUnit) - t.moved; n > 0 {
		l.streamed += n
		b.progress(t, n)
	}
}

// recall ends a loan. A goroutine rank waits for the stride in progress. A process cannot,
// since its peer may be stopped, so that is left to Shrink.
func (b *Box) recall(l *inLink) {
	for word := &l.shared.Loan; ; runtime.Gosched() {
		loan := word.Load()
		inUse := loan%layout.LoanUnit == layout.LoanInUse && b.g.Job.InProcess()
		if !inUse && word.CompareAndSwap(loan, layout.LoanRecalled) {
			break
		}
	}
	l.lent, l.loan.Dst = false, buffer.Buffer{}
}

// fillLoan writes one stride of l's streaming send to the buffer that the receiver has lent.
func (b *Box) fillLoan(l *outLink) error {
	t, word := l.streaming, &l.shared.Loan
	b.g.Me.Writing.Store(1)
	defer b.g.Me.Writing.Store(0)
	at := uint64(t.moved) * layout.LoanUnit
	if b.g.Disturbed() || !word.CompareAndSwap(at+layout.LoanOut, at+layout.LoanInUse) {
		return nil // If it is recalled, the group is broken or the receiver gone.
	}
	n, err := b.writeStride(l)
	word.CompareAndSwap(at+layout.LoanInUse, at+uint64(n)*layout.LoanUnit+layout.LoanOut)
	b.ring(l.peer)
	l.streamed += n
	b.progress(t, n)
	return err
}

func (b *Box) writeStride(l *outLink) (n int, err error) {
	g, t, dst := b.g, l.streaming, l.loan.Dst.Flat()
	if !g.Job.InProcess() {
		g.Lenders.Sweep(g.Job)
		defer g.Lenders.Trim(g.Job)
		if dst, err = g.Lenders.Resolve(g.Job, l.shared.Into); err != nil {
			return 0, err
		}
	}
	if len(dst) != len(t.Data) {
		return 0, fault.Damaged("a receive's buffer is not as long as its message")
	}
	n = min(len(dst)-t.moved, b.plan.Stride)
	b.publish(b.recipe(&l.chunks), dst[t.moved:], t.Data[t.moved:][:n])
	return n, nil
}
