package collective

import "context"

// Shrink returns a new Comm of the ranks that have neither died nor closed c, in
// their old order. All of them must call it, and all get the same group, even if
// more die meanwhile. c must still be closed.
//
// Shrink first breaks c and the Comms split from it, which wakes every member:
// their calls get [ErrPeerLost] if a rank was lost, and otherwise [ErrAborted].
// Once it succeeds, no peer will write to the buffers of a call that failed. That
// call may have succeeded on some ranks, so agree on where to resume.
//
// If ctx ends first, Shrink may be called again.
func (c *Comm) Shrink(ctx context.Context) (*Comm, error) {
	if err := c.enter("shrink"); err != nil {
		return nil, err
	}
	defer c.g.Leave()
	g, err := c.g.Shrink(ctx)
	if err != nil {
		return nil, c.newError("shrink", 0, err)
	}
	return newComm(g), nil
}
