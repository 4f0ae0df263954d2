package shard

import (
	"github.com/google/btree"

	"github.com/keylock/keylock/internal/list"
)

// A queue is the waiters of a line: by priority, highest first, and then by arrival.
// A nil queue is empty.
type queue[K comparable, S any] struct {
	places list.List[Place[K, S]]
	// The last waiter of each priority, which is where the next one goes. It is filled
	// only from when two priorities meet until the queue is empty.
	tails         *btree.BTreeG[tail[K, S]]
	several       int                    // waiters whose request has other places
	contendedLink list.Link[Entry[K, S]] // in shard.contended, while it is not empty
}

type tail[K comparable, S any] struct {
	priority int
	place    *Place[K, S]
}

func (q *queue[K, S]) len() int {
	if q == nil {
		return 0
	}
	return q.places.Len()
}

func (q *queue[K, S]) first() *Place[K, S] {
	if q == nil {
		return nil
	}
	return q.places.First()
}

// ahead counts, up to limit, the waiters that p stood behind or would have.
func (q *queue[K, S]) ahead(p *Place[K, S], limit int) (n int) {
	for w := q.first(); w != nil && n < limit; w = q.places.After(&w.link) {
		if w.Priority < p.Priority || w.Priority == p.Priority && w.id > p.id {
			break
		}
		n++
	}
	return n
}

func (q *queue[K, S]) isMixed() bool { return q.tails != nil && q.tails.Len() > 0 }

func (q *queue[K, S]) insert(p *Place[K, S]) {
	if p.Several {
		q.several++
	}
	if last := q.places.Last(); last != nil && (last.Priority != p.Priority || q.isMixed()) {
		q.insertByPriority(p)
	} else {
		q.places.Push(&p.link, p)
	}
}

func (q *queue[K, S]) remove(p *Place[K, S]) {
	if p.Several {
		q.several--
	}
	if q.isMixed() {
		q.passTailOn(p)
	}
	q.places.Remove(&p.link)
}

func (q *queue[K, S]) insertByPriority(p *Place[K, S]) {
	if q.tails == nil {
		q.tails = btree.NewG(treeDegree, func(a, b tail[K, S]) bool { return a.priority < b.priority })
	}
	if last := q.places.Last(); !q.isMixed() {
		q.tails.ReplaceOrInsert(tail[K, S]{last.Priority, last})
	}

	var ahead *Place[K, S]
	q.tails.AscendGreaterOrEqual(tail[K, S]{priority: p.Priority}, func(lowest tail[K, S]) bool {
		ahead = lowest.place
		return false
	})
	if ahead == nil {
		q.places.PushFront(&p.link, p)
	} else {
		q.places.InsertAfter(&ahead.link, &p.link, p)
	}
	q.tails.ReplaceOrInsert(tail[K, S]{p.Priority, p})
}

// passTailOn keeps tails true when p, which is about to leave, is one of them.
func (q *queue[K, S]) passTailOn(p *Place[K, S]) {
	isPeer := func(other *Place[K, S]) bool { return other != nil && other.Priority == p.Priority }
	switch ahead := q.places.Before(&p.link); {
	case isPeer(q.places.After(&p.link)): // p is no tail
	case isPeer(ahead):
		q.tails.ReplaceOrInsert(tail[K, S]{p.Priority, ahead})
	default:
		q.tails.Delete(tail[K, S]{priority: p.Priority})
	}
}
