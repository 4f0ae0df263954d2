package keylock

import (
	"math"
	"time"

	"github.com/google/btree"
)

const never = time.Duration(math.MaxInt64)

const (
	treeDegree    = 8
	treeFreeNodes = 256 // enough for a tree in steady use to allocate nothing
)

// deadlines orders a shard's waiters that have a timeout. The tree is made when first needed.
type deadlines[K comparable] struct {
	tree  *btree.BTreeG[deadline[K]]
	count int
	// No deadline is before floor, which is never if there is none. Otherwise it is not
	// raised when a waiter leaves, so most come and go without a search for the earliest
	// or a change to the timer.
	floor time.Duration
}

type deadline[K comparable] struct {
	at     time.Duration
	id     uint64 // breaks ties, since the tree replaces equal items
	ticket *ticket[K]
}

func expires[K comparable](t *ticket[K]) bool { return t.HasTimeout && t.Timeout < never-t.since }

func (d *deadlines[K]) add(t *ticket[K]) {
	if d.tree == nil {
		before := func(a, b deadline[K]) bool { return a.at < b.at || a.at == b.at && a.id < b.id }
		d.tree = btree.NewWithFreeListG(treeDegree, before, btree.NewFreeListG[deadline[K]](treeFreeNodes))
	}
	at := t.since + t.Timeout
	d.floor = min(at, d.floor)
	d.tree.ReplaceOrInsert(deadline[K]{at, t.id, t})
	d.count++
}

func (d *deadlines[K]) remove(t *ticket[K]) {
	// Waiters with equal timeouts leave in deadline order, which needs no search.
	if first, _ := d.tree.Min(); first.ticket == t {
		d.tree.DeleteMin()
	} else {
		d.tree.Delete(deadline[K]{at: t.since + t.Timeout, id: t.id})
	}
	if d.count--; d.count == 0 {
		d.floor = never
	}
}

// due returns the first waiter if its deadline has passed, and raises floor to that deadline.
func (d *deadlines[K]) due(now time.Duration) *ticket[K] {
	if d.count == 0 {
		return nil
	}
	first, _ := d.tree.Min()
	if d.floor = first.at; now < first.at {
		return nil
	}
	return first.ticket
}
