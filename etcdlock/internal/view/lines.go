package view

import (
	"cmp"
	"container/list"
	"slices"
	"time"

	"github.com/keylock/keylock/cluster/store"
)

// lines says who holds each key. A change costs about the same however many records there are.
//
// A record holds a key when it and the records ahead of it are one record, or all
// shared, or all weighted with a total of at most the smallest permits among them.
// That needs no history and only gets easier as records go. So every process comes
// to the same answer, a grant stays granted, and a record too many never grants too much.
type lines struct {
	byKey           map[string]*line
	changed         []*line // since the last advance
	busiest, oldest ranking
	unranked        []*line // since the last rank
}

type line struct {
	key              string
	since            time.Time
	holders, waiters list.List // of *place, in order
	taken            int       // the holders' weights
	limits           []limit   // the holders', from the smallest
	busy, old        Rank      // where it is ranked
}

type limit struct{ permits, holders int }

// A place is one claim of a record, in its key's line.
type place struct {
	record       *Record
	claim        int
	line         *line
	elem         *list.Element
	holds        bool
	joined, held time.Time // when each was first seen
}

func (p *place) permits() int { return p.record.Claims[p.claim].Permits }

func newLines() lines {
	return lines{byKey: map[string]*line{}, busiest: newRanking(), oldest: newRanking()}
}

// add puts r at the back of its lines, so records must be added in order of token.
func (ls *lines) add(r *Record, now time.Time) {
	r.listed = true
	if r.places == nil {
		r.places = make([]place, len(r.Claims))
		for i := range r.places {
			r.places[i] = place{record: r, claim: i, joined: now}
		}
	}
	for i, c := range r.Claims {
		p, l := &r.places[i], ls.byKey[c.Key]
		if l == nil {
			l = &line{key: c.Key, since: p.joined}
			ls.byKey[c.Key] = l
		}
		p.line, p.elem, ls.changed = l, l.waiters.PushBack(p), append(ls.changed, l)
	}
}

// remove takes r out of its lines, if it is there.
func (ls *lines) remove(r *Record) {
	if !r.listed {
		return
	}
	r.listed = false
	for i := range r.places {
		p := &r.places[i]
		l := p.line
		if p.holds {
			l.holders.Remove(p.elem)
			p.holds = false
			l.count(p, -1)
		} else {
			l.waiters.Remove(p.elem)
		}
		if l.holders.Len()+l.waiters.Len() > 0 {
			ls.changed = append(ls.changed, l)
			continue
		}
		delete(ls.byKey, l.key)
		ls.busiest.move(&l.busy, Rank{})
		ls.oldest.move(&l.old, Rank{})
	}
}

// advance returns the places whose turn has come. Call it only after whole
// revisions, since one revoke can delete a holder and its waiter together.
func (ls *lines) advance(now time.Time) (promoted []*place) {
	for _, l := range ls.changed {
		for l.waiters.Len() > 0 && l.fits(first(&l.waiters)) {
			p := first(&l.waiters)
			l.waiters.Remove(p.elem)
			if p.elem, p.holds = l.holders.PushBack(p), true; p.held.IsZero() {
				p.held = now
			}
			l.count(p, +1)
			promoted = append(promoted, p)
		}
	}
	if ls.unranked, ls.changed = append(ls.unranked, ls.changed...), nil; len(ls.unranked) > maxUnranked {
		ls.rank()
	}
	return promoted
}

// Ranking is put off for a while, because most lines are gone before anyone looks.
const maxUnranked = 256

func (ls *lines) rank() {
	for _, l := range ls.unranked {
		if l.holders.Len() > 0 {
			p := first(&l.holders)
			ls.busiest.move(&l.busy, Rank{l.waiters.Len(), l.since, p.record.token(), l.key})
			ls.oldest.move(&l.old, Rank{0, p.held, p.record.token(), l.key})
		}
	}
	ls.unranked = nil
}

// count adds a holder to the line's totals, or with n of -1 takes it away.
func (l *line) count(p *place, n int) {
	l.taken += n * p.record.Weight
	i, found := slices.BinarySearchFunc(l.limits, p.permits(), func(l limit, permits int) int { return cmp.Compare(l.permits, permits) })
	if !found {
		l.limits = slices.Insert(l.limits, i, limit{permits: p.permits()})
	}
	if l.limits[i].holders += n; l.limits[i].holders == 0 {
		l.limits = slices.Delete(l.limits, i, i+1)
	}
}

func first(places *list.List) *place { return places.Front().Value.(*place) }

func (l *line) fits(p *place) bool {
	if l.holders.Len() == 0 {
		return true
	}
	return store.Fits(&p.record.Request, &first(&l.holders).record.Request, min(p.permits(), l.permits())-l.taken)
}

// holding returns the claims of r that hold.
func (r *Record) holding() (claims []int) {
	for i := range r.places {
		if r.places[i].holds {
			claims = append(claims, i)
		}
	}
	return claims
}

// permits is the smallest limit among the holders.
func (l *line) permits() int { return l.limits[0].permits }
