// Package list has the containers that let a request allocate nothing.
package list

import "iter"

// A List is a ring of links that live inside its items, because container/list
// allocates on every push. The zero List is empty.
type List[T any] struct {
	head *Link[T]
	len  int
}

// A Link is an item's place in one List.
type Link[T any] struct {
	prev, next *Link[T]
	item       *T
}

// Len returns the number of items.
func (l *List[T]) Len() int { return l.len }

// Push appends item, through a link of its own that is in no list.
func (l *List[T]) Push(n *Link[T], item *T) {
	if head := l.head; head == nil {
		l.head, n.prev, n.next, n.item = n, n, n, item
	} else {
		last := head.prev
		last.next, head.prev, n.prev, n.next, n.item = n, n, last, head, item
	}
	l.len++
}

// InsertAfter is Push, but puts item right after mark.
func (l *List[T]) InsertAfter(mark, n *Link[T], item *T) {
	n.item, n.prev, n.next = item, mark, mark.next
	n.prev.next, n.next.prev = n, n
	l.len++
}

// PushFront is Push, but puts item first.
func (l *List[T]) PushFront(n *Link[T], item *T) {
	l.Push(n, item)
	l.head = n
}

// Remove takes out the item of n.
func (l *List[T]) Remove(n *Link[T]) {
	if l.len--; l.len == 0 {
		l.head, n.prev, n.next = nil, nil, nil
		return
	}
	prev, next := n.prev, n.next
	if l.head == n {
		l.head = next
	}
	prev.next, next.prev, n.prev, n.next = next, prev, nil, nil
}

// RemoveFirst takes out the first item, which must exist.
func (l *List[T]) RemoveFirst() *T {
	item := l.head.item
	l.Remove(l.head)
	return item
}

// First returns nil if the list is empty.
func (l *List[T]) First() *T {
	if l.head == nil {
		return nil
	}
	return l.head.item
}

// Last returns nil if the list is empty.
func (l *List[T]) Last() *T {
	if l.head == nil {
		return nil
	}
	return l.head.prev.item
}

// Before returns the item ahead of n, or nil.
func (l *List[T]) Before(n *Link[T]) *T {
	if n == l.head {
		return nil
	}
	return n.prev.item
}

// After returns the item behind n, or nil.
func (l *List[T]) After(n *Link[T]) *T {
	if n.next == l.head {
		return nil
	}
	return n.next.item
}

// All yields the items in order. The list must not change meanwhile.
func (l *List[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		n := l.head
		for range l.len {
			if !yield(n.item) {
				return
			}
			n = n.next
		}
	}
}
