// Package failpoint lets a test act at a named point inside a call.
//
// The points exist only under the build tag failpoints. In any other build [Hit] is
// empty, and the compiler drops its calls.
package failpoint

// A Point is a place in the protocol.
type Point string

// The points in a collective.
const (
	BeforeOpening Point = "before-opening" // it has published nothing
	Posted        Point = "posted"         // it has posted a step, and not yet waited for it
	AfterOpening  Point = "after-opening"  // the ranks agree, and no dst has changed
	Midway        Point = "midway"         // between two chunks or strides, with a step still to post
	InStride      Point = "in-stride"      // it has checked the group, and is about to touch its peers' buffers
	Asleep        Point = "asleep"         // it is about to sleep, waiting for a step
)

// The points elsewhere.
const (
	BehindStart Point = "behind-start" // a call is waiting for an earlier Start
	InShrink    Point = "in-shrink"    // a Shrink has announced its arrival
	Answering   Point = "answering"    // the first member of a group being formed has answered one request
	Answered    Point = "answered"     // a member of such a group has its answer, and has not opened the block
	InMessage   Point = "in-message"   // a message call has had to wait
)
