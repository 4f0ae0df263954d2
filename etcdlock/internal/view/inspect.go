package view

import (
	"cmp"
	"container/list"
	"time"

	"github.com/google/btree"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/cluster/store"
)

const (
	maxListed = 100 // holders, and waiters, of one key
	// keysPerStep bounds how long one look keeps the follower.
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
			*after, infos = rank, append(infos, v.Inspect(store.Query{Key: rank.key, Limit: maxListed}))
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

// Keys returns how many are in use.
func (v *View) Keys() int { return len(v.lines.byKey) }

// Inspect describes a key's line. A key that is not in use has no permits.
func (v *View) Inspect(q store.Query) keylock.KeyInfo[string] {
	l := v.lines.byKey[q.Key]
	if l == nil {
		return keylock.KeyInfo[string]{Key: q.Key}
	}
	info := keylock.KeyInfo[string]{
		Key: q.Key, Permits: l.permits(), NumHolders: l.holders.Len(), NumWaiters: l.waiters.Len(),
		Holders: describe(&l.holders, q), Waiters: describe(&l.waiters, q),
	}
	if l.taken > 0 { // so the holders are weighted
		info.Available = info.Permits - l.taken
	}
	if asker := v.records[v.prefix.Record(q.Asker)]; asker != nil && asker.listed {
		for _, p := range asker.places {
			if p.line == l && p.holds {
				info.NumHolders--
			} else if p.line == l {
				info.NumWaiters--
			}
		}
	}
	return info
}

func describe(places *list.List, q store.Query) (infos []keylock.TicketInfo) {
	for e := places.Front(); e != nil && len(infos) < q.Limit; e = e.Next() {
		p := e.Value.(*place)
		if !p.holds && q.Token != 0 && p.record.token() >= q.Token {
			break
		} else if p.record.ID == q.Asker && q.Asker.Lease != 0 {
			continue
		}
		info := keylock.TicketInfo{Request: p.record.Request, Since: p.joined, AtLeast: p.record.foundLate, Record: p.record.path}
		if p.holds {
			info.Since, info.AtLeast = p.held, info.AtLeast && p.held.Equal(p.joined)
		}
		if info.Label = p.record.name; p.record.Label != "" {
			info.Label += ": " + p.record.Label
		}
		infos = append(infos, info)
	}
	return infos
}
