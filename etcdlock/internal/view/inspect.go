package view

import (
	"cmp"
	"container/list"
	"time"

	"github.com/google/btree"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/etcdlock/internal/rules"
)

const (
	maxListed = 100 // holders, and waiters, of one key
	maxBlamed = 3   // holders in an error
	// keysPerStep bounds how long one look keeps the owner.
	keysPerStep = 64
)

// A Rank is a key's position among the busiest or the oldest. The zero Rank is none.
type Rank struct {
	waiters int
	since   time.Time
	token   int64
	key     string
}

func (a Rank) before(b Rank) bool {
	if order := cmp.Or(cmp.Compare(b.waiters, a.waiters), a.since.Compare(b.since), cmp.Compare(a.token, b.token)); order != 0 {
		return order < 0
	}
	return a.key < b.key
}

type ranking struct{ *btree.BTreeG[Rank] }

func newRanking() ranking { return ranking{btree.NewG(8, Rank.before)} }

func (r ranking) move(at *Rank, to Rank) {
	if *at == to {
		return
	}
	if *at != (Rank{}) {
		r.Delete(*at)
	}
	if *at = to; to != (Rank{}) {
		r.ReplaceOrInsert(to)
	}
}

// Busiest describes up to n of the keys ranked after *after, and moves that on. It
// takes one step, so it may give fewer though there are more.
func (v *View) Busiest(after *Rank, n int) (infos []keylock.KeyInfo[string], more bool) {
	return v.step(v.lines.busiest, after, n)
}

// Oldest is like Busiest, by the age of each key's oldest hold.
func (v *View) Oldest(after *Rank, n int) (infos []keylock.KeyInfo[string], more bool) {
	return v.step(v.lines.oldest, after, n)
}

func (v *View) step(r ranking, after *Rank, n int) (infos []keylock.KeyInfo[string], more bool) {
	v.lines.rank()
	visit := func(rank Rank) bool {
		if more = len(infos) == min(n, keysPerStep); !more && rank != *after {
			*after, infos = rank, append(infos, v.Inspect(rank.key))
		}
		return !more
	}
	if *after == (Rank{}) {
		r.Ascend(visit)
	} else {
		r.AscendGreaterOrEqual(*after, visit)
	}
	return infos, more
}

// Inspect describes a key's line. A key that is not in use has no permits.
func (v *View) Inspect(key string) keylock.KeyInfo[string] {
	l := v.lines.byKey[key]
	if l == nil {
		return keylock.KeyInfo[string]{Key: key}
	}
	info := keylock.KeyInfo[string]{
		Key: key, Permits: l.permits(), NumHolders: l.holders.Len(), NumWaiters: l.waiters.Len(),
		Holders: describe(&l.holders, maxListed, nil), Waiters: describe(&l.waiters, maxListed, nil),
	}
	if l.taken > 0 { // so the holders are weighted
		info.Available = info.Permits - l.taken
	}
	return info
}

// Explain says who else is in the first line that r still waits in.
func (v *View) Explain(r *rules.Request) keylock.WaitError {
	claim := r.Awaited()
	e := keylock.WaitError{Key: r.Claims[claim].Key, Waited: v.rules.Now().Sub(r.Began)}
	l, own := v.lines.byKey[r.Claims[claim].Key], v.own[r.ID()]
	if l == nil {
		return e
	}
	e.NumHolders, e.NumWaiters, e.Holders = l.holders.Len(), l.waiters.Len(), describe(&l.holders, maxBlamed, own)
	switch {
	case own == nil || !own.listed || claim >= len(own.places):
	case own.places[claim].holds:
		e.NumHolders--
	default:
		e.NumWaiters--
	}
	return e
}

func describe(places *list.List, n int, except *Record) (infos []keylock.TicketInfo) {
	for e := places.Front(); e != nil && len(infos) < n; e = e.Next() {
		p := e.Value.(*place)
		if p.record == except {
			continue
		}
		info := keylock.TicketInfo{Request: p.record.Request, Since: p.joined, Record: p.record.path}
		if p.holds {
			info.Since = p.held
		}
		if info.Label = p.record.name; p.record.Label != "" {
			info.Label += ": " + p.record.Label
		}
		infos = append(infos, info)
	}
	return infos
}
