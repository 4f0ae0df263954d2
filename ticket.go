package keylock

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/google/btree"
)

// A ticket is a request's place in a line, first as a waiter and then as a
// holder. It is reused, but only ever by the owner that made it.
type ticket[K comparable] struct {
	owner *owner[K]
	// Set by Lock and TryLock as they return. Until then the caller may still give
	// the grant back, so Unlock must leave it alone.
	unlockable atomic.Bool

	id    uint64 // the order of arrival; 0 while unused
	entry *entry[K]
	link  link[ticket[K]] // in entry.waiters or entry.holders
	req   Request
	since time.Duration // when it arrived, and then when it was granted
	call  *call[K]      // who awaits the verdict; nil once granted
	job   *job          // only with DetectDeadlocks
}

func (o *owner[K]) newTicket(c *call[K], e *entry[K]) *ticket[K] {
	t := o.spare
	if t != nil {
		o.spare = nil
	} else if t, _ = o.tickets.Get().(*ticket[K]); t == nil {
		t = &ticket[K]{owner: o}
	}
	o.arrivals++
	t.id, t.entry, t.req, t.since, t.call = o.arrivals, e, c.req, o.now, c
	c.place = place[K]{t, t.id}
	return t
}

func (o *owner[K]) recycle(t *ticket[K]) {
	t.id, t.entry, t.req.Label, t.call, t.job = 0, nil, "", nil, nil
	if t.unlockable.Load() {
		t.unlockable.Store(false)
	}
	if o.spare == nil {
		o.spare = t
	} else {
		o.tickets.Put(t)
	}
}

const never = time.Duration(math.MaxInt64)

// deadline is when a waiting ticket times out.
func (t *ticket[K]) deadline() time.Duration {
	if !t.req.HasTimeout || t.req.Timeout > never-t.since {
		return never
	}
	return t.since + t.req.Timeout
}

// deadlines orders the waiters that have a timeout, and keeps one timer for the
// earliest. Tree and timer are made when first needed.
type deadlines[K comparable] struct {
	tree *btree.BTreeG[deadline[K]]
	// No deadline is before floor. It is not raised when a waiter leaves, so most
	// waiters come and go without a search for the earliest or a change to the timer.
	floor   time.Duration
	count   int
	timer   *time.Timer
	armedAt time.Duration // when the timer fires; 0 if it is not set
	wake    func()
}

type deadline[K comparable] struct {
	at     time.Duration
	id     uint64 // breaks ties, since the tree replaces equal items
	ticket *ticket[K]
}

const (
	treeDegree    = 8
	treeFreeNodes = 256 // enough for a tree in steady use to allocate nothing
)

func (d *deadlines[K]) add(t *ticket[K], at time.Duration) {
	if d.tree == nil {
		before := func(a, b deadline[K]) bool { return a.at < b.at || a.at == b.at && a.id < b.id }
		d.tree = btree.NewWithFreeListG(treeDegree, before, btree.NewFreeListG[deadline[K]](treeFreeNodes))
	}
	if d.count == 0 || at < d.floor {
		d.floor = at
	}
	d.tree.ReplaceOrInsert(deadline[K]{at, t.id, t})
	d.count++
}

func (d *deadlines[K]) remove(t *ticket[K], at time.Duration) {
	// Waiters with equal timeouts leave in deadline order, which needs no search.
	if first, _ := d.tree.Min(); first.ticket == t {
		d.tree.DeleteMin()
	} else {
		d.tree.Delete(deadline[K]{at: at, id: t.id})
	}
	d.count--
}

// mayBeDue is cheap enough to ask before every message.
func (d *deadlines[K]) mayBeDue(now time.Duration) bool { return d.count > 0 && now >= d.floor }

// due returns the first waiter if its deadline has passed, and raises floor to that deadline.
func (d *deadlines[K]) due(now time.Duration) *ticket[K] {
	first, _ := d.tree.Min()
	if d.floor = first.at; now < first.at {
		return nil
	}
	return first.ticket
}

// needsArming reports whether the owner might sleep past the earliest deadline.
func (d *deadlines[K]) needsArming() bool {
	return d.count > 0 && (d.armedAt == 0 || d.armedAt > d.floor)
}

func (d *deadlines[K]) arm(now time.Duration) {
	d.armedAt = d.floor
	if d.timer == nil {
		d.timer = time.AfterFunc(d.floor-now, d.wake)
	} else {
		d.timer.Reset(d.floor - now)
	}
}

// disarm stops the timer, so that it cannot restart a stopped owner or keep one alive.
func (d *deadlines[K]) disarm() {
	if d.armedAt != 0 {
		d.armedAt = 0
		d.timer.Stop()
	}
}
