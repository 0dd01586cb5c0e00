package engine

import (
	"cmp"
	"context"
	"runtime/trace"
	"strings"

	"github.com/huddle/huddle/internal/core/layout"
	"github.com/huddle/huddle/internal/core/mail"
	"github.com/huddle/huddle/internal/core/timeline"
	"github.com/huddle/huddle/internal/op"
)

// A span is a call as tracers see it: an entry in the rank's log, and a region in Go's
// execution trace. Either may be missing.
type span struct {
	open   bool
	entry  timeline.Entry
	region *trace.Region
}

func (e *run) traced() bool { return e.g.Job.Recorder != nil || trace.IsEnabled() }

// enter starts the region, which must end on the same goroutine.
func (s *span) enter(ctx context.Context, label, name string) {
	if trace.IsEnabled() { // The copy keeps the call that holds the label on its stack.
		s.open, s.region = true, trace.StartRegion(ctx, cmp.Or(strings.Clone(label), name))
	}
}

func (s *span) end(p layout.Path, waited int64, err error) {
	if s.entry.Kept() {
		s.entry.Finish(p, waited, err)
	}
	if s.region != nil {
		s.region.End()
	}
	*s = span{}
}

// beginSpan follows the check of a collective.
func (e *run) beginSpan(ctx context.Context, call *op.Call) {
	if e.g.Job.Recorder != nil {
		f, s := &e.flow, e.g.Job.Recorder.Add(call.Label.Text)
		s.Group, s.Number, s.Call, s.Bytes = e.g.ID(), e.g.Me.Trace.Begun, f.Call, int64(max(f.Dst.Len(), f.Src.Len()))
		if root := int(s.Call.Root); s.Call.Kind.Rooted() && root < e.g.Size {
			s.Call.Root = uint16(e.g.Origins[root])
		}
		s.Publish()
		e.span.open, e.span.entry = true, s
	}
	e.span.enter(ctx, call.Label.Text, call.Kind.String())
}

func (e *run) endSpan(err error) { e.span.end(e.path.public(), int64(e.g.Waited), err) }

// public returns the path as users know it: to them, one piece is just a short staging.
func (p path) public() layout.Path {
	return [...]layout.Path{inline: layout.PathInline, onePiece: layout.PathStaged, staged: layout.PathStaged, direct: layout.PathDirect}[p]
}

// beginMessage precedes a message call, whose peers have yet to be checked.
func (e *run) beginMessage(ctx context.Context, send, recv *mail.Request) (s span) {
	if recorder := e.g.Job.Recorder; recorder != nil {
		n, r := recorder.Add(op.LabelOf(ctx).Text), cmp.Or(send, recv)
		n.Group, n.Call.Kind, n.To, n.From, n.Tag = e.g.ID(), r.Kind, e.peerOf(send), e.peerOf(recv), int32(r.Tag)
		if send != nil {
			n.Bytes = int64(len(send.Data))
		}
		n.Publish()
		s.open, s.entry = true, n
	}
	return s
}

func (e *run) peerOf(r *mail.Request) int32 {
	switch {
	case r == nil:
		return layout.NoPeer
	case r.Peer < 0 || r.Peer >= e.g.Size:
		return layout.AnyPeer
	}
	return int32(e.g.Origins[r.Peer])
}

// enterMessage starts the region of a message call.
func (s *span) enterMessage(ctx context.Context, name string) {
	if trace.IsEnabled() {
		s.enter(ctx, op.LabelOf(ctx).Text, name)
	}
}

func (e *run) endMessage(s *span, report *mail.Report, status mail.Status, err error) {
	if n := s.entry; err == nil && n.Kept() && n.From != layout.NoPeer {
		n.Bytes, n.From, n.Tag = int64(report.Bytes), int32(e.g.Origins[status.Source]), int32(status.Tag)
	}
	p := layout.PathEager
	if report.Rendezvous {
		p = layout.PathRendezvous
	}
	s.end(p, int64(report.Waited), err)
}
