package etcdlock

import (
	"container/list"
	"time"
)

// A view is the lines of the whole cluster, as of one revision. It knows no
// channel, goroutine or clock, and a change costs the same however many records it has.
//
// A record holds a key when it and the records ahead of it are one record, or all
// shared, or all weighted with a total of at most the smallest permits among them.
// That needs no history and only gets easier as records go. So every process comes
// to the same answer, a grant stays granted, and a stale view never grants too much.
type view struct {
	revision   int64
	records    map[string]*record // by path
	unreadable map[string]*record
	lines      map[string]*line // by key
	changed    []*line          // since the last advance
}

type line struct {
	key              string
	since            time.Time
	holders, waiters list.List   // of *place, in order
	taken            int         // the holders' weights
	limits           map[int]int // how many holders have each number of permits
}

// A place is one claim of a record, in its key's line.
type place struct {
	record *record
	claim  int
	line   *line
	elem   *list.Element
	holds  bool
	since  time.Time
}

func (p *place) permits() int { return p.record.claims[p.claim].permits }

func newView() view {
	return view{records: map[string]*record{}, unreadable: map[string]*record{}, lines: map[string]*line{}}
}

// add puts r at the back of its lines, so records must be added in order of token.
func (v *view) add(r *record, now time.Time) {
	v.records[r.path] = r
	if r.unreadable != nil {
		v.unreadable[r.path] = r
	}
	for i, c := range r.claims {
		l := v.lines[c.key]
		if l == nil {
			l = &line{key: c.key, since: now, limits: map[int]int{}}
			v.lines[c.key] = l
		}
		p := &place{record: r, claim: i, line: l, since: now}
		p.elem = l.waiters.PushBack(p)
		r.places, v.changed = append(r.places, p), append(v.changed, l)
	}
}

// remove reports whether there was a record at path.
func (v *view) remove(path string) bool {
	r := v.records[path]
	if r == nil {
		return false
	}
	delete(v.records, path)
	delete(v.unreadable, path)
	for _, p := range r.places {
		l := p.line
		if p.holds {
			l.holders.Remove(p.elem)
			l.taken -= r.Weight
			if l.limits[p.permits()]--; l.limits[p.permits()] == 0 {
				delete(l.limits, p.permits())
			}
		} else {
			l.waiters.Remove(p.elem)
		}
		if l.holders.Len()+l.waiters.Len() == 0 {
			delete(v.lines, l.key)
		}
		v.changed = append(v.changed, l)
	}
	return true
}

// advance returns the places whose turn has come. Call it only after whole
// revisions, since one revoke can delete a holder and its waiter together.
func (v *view) advance(now time.Time) (promoted []*place) {
	for _, l := range v.changed {
		for l.waiters.Len() > 0 && l.fits(first(&l.waiters)) {
			p := first(&l.waiters)
			l.waiters.Remove(p.elem)
			p.elem, p.holds, p.since = l.holders.PushBack(p), true, now
			l.taken += p.record.Weight
			l.limits[p.permits()]++
			promoted = append(promoted, p)
		}
	}
	v.changed = nil
	return promoted
}

func first(places *list.List) *place { return places.Front().Value.(*place) }

func (l *line) fits(p *place) bool {
	if l.holders.Len() == 0 {
		return true
	}
	held, asked := first(&l.holders).record, p.record
	switch {
	case held.Exclusive || asked.Exclusive:
		return false
	case held.Shared || asked.Shared:
		return held.Shared && asked.Shared
	default:
		return asked.Weight <= min(p.permits(), l.permits())-l.taken
	}
}

// permits is the smallest limit among the holders.
func (l *line) permits() int {
	smallest := first(&l.holders).permits()
	for permits := range l.limits {
		smallest = min(smallest, permits)
	}
	return smallest
}

// obstacle returns why r can be neither granted nor told to wait, or nil.
func (v *view) obstacle(r *record) error {
	for _, other := range v.unreadable {
		if other.created <= r.created {
			return other.unreadable
		}
	}
	return nil
}
