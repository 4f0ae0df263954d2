package shard

import (
	"math"
	"time"

	"github.com/google/btree"
)

// Never is the time of no deadline.
const Never = time.Duration(math.MaxInt64)

const (
	treeDegree    = 8
	treeFreeNodes = 256 // enough for a tree in steady use to allocate nothing
)

// deadlines orders a shard's waiters that have a timeout. The tree is made when first needed.
type deadlines[K comparable, S any] struct {
	tree  *btree.BTreeG[deadline[K, S]]
	count int
	// No deadline is before floor, which is Never if there is none. Otherwise it is not
	// raised when a waiter leaves, so most come and go without a search for the earliest
	// or a change to the timer.
	floor time.Duration
}

type deadline[K comparable, S any] struct {
	at    time.Duration
	id    uint64 // breaks ties, since the tree replaces equal items
	place *Place[K, S]
}

func expires[K comparable, S any](p *Place[K, S]) bool {
	return p.HasTimeout && p.Timeout < Never-p.since
}

func (d *deadlines[K, S]) add(p *Place[K, S]) {
	if d.tree == nil {
		before := func(a, b deadline[K, S]) bool { return a.at < b.at || a.at == b.at && a.id < b.id }
		d.tree = btree.NewWithFreeListG(treeDegree, before, btree.NewFreeListG[deadline[K, S]](treeFreeNodes))
	}
	at := p.since + p.Timeout
	d.floor = min(at, d.floor)
	d.tree.ReplaceOrInsert(deadline[K, S]{at, p.id, p})
	d.count++
}

func (d *deadlines[K, S]) remove(p *Place[K, S]) {
	// Waiters with equal timeouts leave in deadline order, which needs no search.
	if first, _ := d.tree.Min(); first.place == p {
		d.tree.DeleteMin()
	} else {
		d.tree.Delete(deadline[K, S]{at: p.since + p.Timeout, id: p.id})
	}
	if d.count--; d.count == 0 {
		d.floor = Never
	}
}

// due returns the first waiter if its deadline has passed, and raises floor to that deadline.
func (d *deadlines[K, S]) due(now time.Duration) *Place[K, S] {
	first, _ := d.tree.Min()
	if d.floor = first.at; now < first.at {
		return nil
	}
	return first.place
}
