package etcdlock

import (
	"time"

	"github.com/google/btree"
)

// deadlines orders requests by when they fail, and keeps the owner's one timer.
type deadlines struct {
	tree    *btree.BTreeG[*request]
	timer   *time.Timer
	armedAt time.Time // zero if the timer is not set
}

func (d *deadlines) init(wake func()) {
	d.tree = btree.NewG(8, func(a, b *request) bool { return a.due.Before(b.due) || a.due.Equal(b.due) && a.id < b.id })
	d.timer = time.AfterFunc(time.Hour, wake)
	d.timer.Stop()
}

func (d *deadlines) set(r *request, due time.Time) {
	d.clear(r)
	r.due = due
	d.tree.ReplaceOrInsert(r)
}

func (d *deadlines) clear(r *request) {
	if !r.due.IsZero() {
		d.tree.Delete(r)
		r.due = time.Time{}
	}
}

// due returns the first request whose deadline has passed, or nil.
func (d *deadlines) due(now time.Time) *request {
	if r, ok := d.tree.Min(); ok && !r.due.After(now) {
		return r
	}
	return nil
}

// arm makes sure that the owner is woken by the earliest deadline, a request's or l's.
func (d *deadlines) arm(now time.Time, l *lease) {
	wakeBy := func(at time.Time) {
		if d.armedAt.IsZero() || at.Before(d.armedAt) {
			d.armedAt = at
			d.timer.Reset(at.Sub(now))
		}
	}
	if r, ok := d.tree.Min(); ok {
		wakeBy(r.due)
	}
	if l != nil {
		wakeBy(l.standing.Load().until)
	}
}

func (d *deadlines) disarm() {
	d.armedAt = time.Time{}
	d.timer.Stop()
}
