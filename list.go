package keylock

import "iter"

// A list is a ring of links that live inside its items, because container/list
// allocates on every push. The zero list is empty.
type list[T any] struct {
	head *link[T]
	len  int
}

type link[T any] struct {
	prev, next *link[T]
	item       *T
}

// push appends item, through a link of its own that is in no list. Here and in remove
// all loads come before the stores, which then share one check of the write barrier.
func (l *list[T]) push(n *link[T], item *T) {
	if head := l.head; head == nil {
		l.head, n.prev, n.next, n.item = n, n, n, item
	} else {
		last := head.prev
		last.next, head.prev, n.prev, n.next, n.item = n, n, last, head, item
	}
	l.len++
}

// insertAfter is push, but puts item right after mark.
func (l *list[T]) insertAfter(mark, n *link[T], item *T) {
	n.item, n.prev, n.next = item, mark, mark.next
	n.prev.next, n.next.prev = n, n
	l.len++
}

// pushFront is push, but puts item first.
func (l *list[T]) pushFront(n *link[T], item *T) {
	l.push(n, item)
	l.head = n
}

func (l *list[T]) remove(n *link[T]) {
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

// first, last, before and after return nil if there is no such item.
func (l *list[T]) first() *T {
	if l.head == nil {
		return nil
	}
	return l.head.item
}

func (l *list[T]) last() *T {
	if l.head == nil {
		return nil
	}
	return l.head.prev.item
}

func (l *list[T]) before(n *link[T]) *T {
	if n == l.head {
		return nil
	}
	return n.prev.item
}

func (l *list[T]) after(n *link[T]) *T {
	if n.next == l.head {
		return nil
	}
	return n.next.item
}

// all yields the items in order. The list must not change meanwhile.
func (l *list[T]) all() iter.Seq[*T] {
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
