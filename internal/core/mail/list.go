package mail

import "iter"

// A list is a queue from which any item can leave at once. Each item brings its own
// node, so nothing is allocated.
type list[T any] struct{ head *node[T] }

// The nodes of a list form a circle.
type node[T any] struct {
	prev, next *node[T]
	item       *T
}

func (n *node[T]) listed() bool { return n.item != nil }

// first returns the oldest item, or nil.
func (l list[T]) first() *T {
	if l.head == nil {
		return nil
	}
	return l.head.item
}

// last returns the newest item, or nil.
func (l list[T]) last() *T {
	if l.head == nil {
		return nil
	}
	return l.head.prev.item
}

// after returns the item that follows n, or nil.
func (l list[T]) after(n *node[T]) *T {
	if n.next == l.head {
		return nil
	}
	return n.next.item
}

func (l *list[T]) push(n *node[T], item *T) {
	if l.head == nil {
		*n, l.head = node[T]{n, n, item}, n
		return
	}
	*n = node[T]{l.head.prev, l.head, item}
	n.prev.next, n.next.prev = n, n
}

func (l *list[T]) remove(n *node[T]) {
	n.prev.next, n.next.prev, n.item = n.next, n.prev, nil
	if n.next == n {
		l.head = nil
	} else if l.head == n {
		l.head = n.next
	}
}

// all yields the items, oldest first. The loop may remove the one that it is given.
func (l list[T]) all() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		if l.head == nil {
			return
		}
		for n, last := l.head, l.head.prev; yield(n.item) && n != last; {
			n = n.next
		}
	}
}

// A key is a source and a tag, either of which may be Any.
type key struct{ source, tag int32 }

// keys returns the keys of the receives that match a message, those that name its
// source first.
func keys(source int, tag int32) [4]key {
	s := int32(source)
	return [...]key{{s, tag}, {s, Any}, {Any, tag}, {Any, Any}}
}

// An index has a list for each key that is in use.
type index[T any] map[key]list[T]

func (x index[T]) push(k key, n *node[T], item *T) {
	l := x[k]
	l.push(n, item)
	x[k] = l
}

func (x index[T]) remove(k key, n *node[T]) {
	if n.next == n {
		delete(x, k)
		return
	}
	l := x[k]
	l.remove(n)
	x[k] = l
}
