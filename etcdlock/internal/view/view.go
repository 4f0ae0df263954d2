// Package view is what only etcd needs: the record format, a copy of every record under
// a prefix, and the proof that the copy may be relied on. It has no goroutine, clock or I/O.
//
// # Why two holders cannot conflict
//
// Of some live holds on a key, take the one with the largest token. It was granted by
// the rule in lines.go, so all is well if the view then had the records of the others.
// They stay in etcd until their holders release or, having been warned, lose their lease.
// So it is enough that the view lacks no record which is ahead and still exists:
//
//   - A load reads all of them at one revision.
//   - After that, every record arrives in a batch, and every batch advances its lease's
//     counter, in every release. A batch also reads all counters. Only once the ledger
//     has seen just that many whole batches of each lease do its requests join their lines.
//   - A lease that has ended has no counter, but no records either.
//
// So the watch is trusted for nothing. A skipped delete leaves a record too many, which
// can only delay a grant, and an audit counts the records each beat to find it.
//
// What is left out takes someone's own hand in the prefix: a revoke or a delete takes
// a record from a holder that was not warned, and a record that has no counter is known
// only by the watch and the audit.
package view

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/keylock/keylock/cluster/store"
)

// A Change is a put, or with no Record a delete.
type Change struct {
	Path     string
	Revision int64
	Record   *Record
}

// A View follows a prefix and decides one process's requests. Call Advance before each
// event, and [View.Proceed] after any number of them.
type View struct {
	prefix  Prefix
	effects Effects

	records    map[string]*Record // by path
	unreadable []*Record
	obstructed bool // one of those has come since the last decision
	lines      lines

	clock
	own
	follower
}

// New returns a View that does nothing until there is a write, or until Follow.
func New(prefix Prefix, beat time.Duration, rng *rand.Rand, effects Effects) *View {
	return &View{
		prefix: prefix, effects: effects, records: map[string]*Record{}, lines: newLines(), clock: clock{beat: beat, rng: rng},
		own: own{requests: map[store.ID]*request{}, leases: map[int64]bool{}},
	}
}

func (v *View) add(r *Record) {
	v.records[r.path] = r
	v.lines.add(r, v.now)
	if r.Unreadable != nil {
		v.unreadable, v.obstructed = append(v.unreadable, r), true
	}
	if req := v.requests[r.ID]; req != nil {
		req.record, v.undecided = r, append(v.undecided, r)
	} else if v.leases[r.ID.Lease] {
		v.tell(r.ID, store.Stray, nil)
	}
}

func (v *View) remove(path string) {
	r := v.records[path]
	if r == nil {
		return
	}
	delete(v.records, path)
	v.lines.remove(r)
	if r.Unreadable != nil {
		v.unreadable = slices.DeleteFunc(v.unreadable, func(other *Record) bool { return other == r })
	}
	if req := v.requestOf(r); req != nil {
		req.record = nil
		v.tell(r.ID, store.Gone, nil)
	}
}

// replace makes records the view's. Those that it has already keep their times.
func (v *View) replace(records []*Record) {
	slices.SortFunc(records, func(a, b *Record) int { return cmp.Or(cmp.Compare(a.token(), b.token()), cmp.Compare(a.path, b.path)) })
	gone := maps.Clone(v.records)
	for _, r := range records {
		if known := gone[r.path]; known != nil && known.changed == r.changed {
			delete(gone, r.path)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(gone)) {
		v.remove(path)
	}
	// From the first record that was missed, the rest go to the back again, behind it.
	missed := false
	for _, r := range records {
		if known := v.records[r.path]; known == nil {
			missed, r.foundLate = true, true
			v.add(r)
		} else if missed && known.listed {
			v.lines.remove(known)
			v.lines.add(known, v.now)
		}
	}
}

// decide answers the requests that the latest changes and confirmations affect.
func (v *View) decide() {
	if v.obstructed {
		v.obstructed = false
		for _, id := range v.inOrder() {
			if r := v.requests[id].record; r != nil {
				v.failIfObstructed(r)
			}
		}
	}
	for _, p := range v.lines.advance(v.now) {
		if req := v.requestOf(p.record); req != nil && req.joined {
			v.tellInLine(p.record, p.claim)
		}
	}
	for ; len(v.undecided) > 0 && v.undecided[0].created <= v.confirmed; v.undecided = v.undecided[1:] {
		r := v.undecided[0]
		if req := v.requestOf(r); req != nil && !v.failIfObstructed(r) {
			req.joined = true
			v.tellInLine(r, r.holding()...)
		}
	}
}

// failIfObstructed ends a request that can be neither granted nor told to wait.
func (v *View) failIfObstructed(r *Record) bool {
	for _, other := range v.unreadable {
		if other.created <= r.created {
			v.tell(r.ID, store.Failed, other.Unreadable)
			return true
		}
	}
	return false
}
