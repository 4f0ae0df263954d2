package keylock

import "github.com/google/btree"

// A queue is the waiters of a line: by priority, highest first, and then by arrival.
// A nil queue is empty.
type queue[K comparable] struct {
	tickets list[ticket[K]]
	// The last waiter of each priority, which is where the next one goes. It is filled
	// only from when two priorities meet until the queue is empty.
	tails         *btree.BTreeG[tail[K]]
	several       int            // waiters whose request has other tickets
	contendedLink link[entry[K]] // in shard.contended, while it is not empty
}

type tail[K comparable] struct {
	priority int
	ticket   *ticket[K]
}

func (q *queue[K]) len() int {
	if q == nil {
		return 0
	}
	return q.tickets.len
}

func (q *queue[K]) first() *ticket[K] {
	if q == nil {
		return nil
	}
	return q.tickets.first()
}

func (q *queue[K]) isMixed() bool { return q.tails != nil && q.tails.Len() > 0 }

func (q *queue[K]) insert(t *ticket[K]) {
	if t.by&severalKeys != 0 {
		q.several++
	}
	if last := q.tickets.last(); last != nil && (last.Priority != t.Priority || q.isMixed()) {
		q.insertByPriority(t)
	} else {
		q.tickets.push(&t.link, t)
	}
}

func (q *queue[K]) remove(t *ticket[K]) {
	if t.by&severalKeys != 0 {
		q.several--
	}
	if q.isMixed() {
		q.passTailOn(t)
	}
	q.tickets.remove(&t.link)
}

func (q *queue[K]) insertByPriority(t *ticket[K]) {
	if q.tails == nil {
		q.tails = btree.NewG(treeDegree, func(a, b tail[K]) bool { return a.priority < b.priority })
	}
	if last := q.tickets.last(); !q.isMixed() {
		q.tails.ReplaceOrInsert(tail[K]{last.Priority, last})
	}

	var ahead *ticket[K]
	q.tails.AscendGreaterOrEqual(tail[K]{priority: t.Priority}, func(lowest tail[K]) bool {
		ahead = lowest.ticket
		return false
	})
	if ahead == nil {
		q.tickets.pushFront(&t.link, t)
	} else {
		q.tickets.insertAfter(&ahead.link, &t.link, t)
	}
	q.tails.ReplaceOrInsert(tail[K]{t.Priority, t})
}

// passTailOn keeps tails true when t, which is about to leave, is one of them.
func (q *queue[K]) passTailOn(t *ticket[K]) {
	isPeer := func(other *ticket[K]) bool { return other != nil && other.Priority == t.Priority }
	switch ahead := q.tickets.before(&t.link); {
	case isPeer(q.tickets.after(&t.link)): // t is no tail
	case isPeer(ahead):
		q.tails.ReplaceOrInsert(tail[K]{t.Priority, ahead})
	default:
		q.tails.Delete(tail[K]{priority: t.Priority})
	}
}
