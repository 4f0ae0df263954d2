package keylock

// How a shard copies out and ranks its keys, for Inspect, Snapshot and errors.

import (
	"cmp"
	"iter"
	"slices"
	"time"
)

const maxListed = 100 // holders of a key, and waiters

func (s *shard[K]) describe(e *entry[K], maxHolders, maxWaiters int) KeyInfo[K] {
	info := KeyInfo[K]{
		Key: e.key, Permits: e.permits, Available: e.usage().available(),
		NumHolders: e.holders.len, NumWaiters: e.waiters.len(),
		Holders: s.describeTickets(&e.holders, maxHolders),
	}
	if info.NumWaiters > 0 {
		info.Waiters = s.describeTickets(&e.waiters.tickets, maxWaiters)
	}
	return info
}

func (s *shard[K]) describeTickets(l *list[ticket[K]], limit int) []TicketInfo {
	infos := make([]TicketInfo, min(l.len, limit))
	for i, t := 0, l.first(); i < len(infos); i, t = i+1, l.after(&t.link) {
		infos[i] = TicketInfo{Request: t.Request, Since: s.epoch.Add(t.since)}
	}
	return infos
}

func (s *shard[K]) contendedKeys() []K {
	keys := make([]K, 0, s.contended.len)
	for e := range s.contended.all() {
		keys = append(keys, e.key)
	}
	return keys
}

// A rank orders keys: most waiters first, then oldest.
type rank struct {
	waiters int
	since   time.Duration
	order   uint64
}

func (a rank) compare(b rank) int {
	return cmp.Or(cmp.Compare(b.waiters, a.waiters), cmp.Compare(a.since, b.since), cmp.Compare(a.order, b.order))
}

// busiest yields at least the first n entries in use, by waiters and time in use.
func (s *shard[K]) busiest(n int) iter.Seq2[rank, *entry[K]] {
	rankOf := func(e *entry[K]) rank { return rank{e.waiters.len(), e.since, uint64(e.order)} }
	return func(yield func(rank, *entry[K]) bool) {
		var top []*entry[K]
		trim := func() {
			slices.SortFunc(top, func(a, b *entry[K]) int { return rankOf(a).compare(rankOf(b)) })
			top = top[:min(n, len(top))]
		}
		for e := range s.contended.all() {
			if top = append(top, e); len(top)/2 >= n {
				trim() // as it goes, so that memory is bounded by n
			}
		}
		trim()
		for _, e := range top {
			if !yield(rankOf(e), e) {
				return
			}
		}
		for e := range s.keys.inUse.all() {
			if e.waiters.len() == 0 && !yield(rankOf(e), e) {
				return
			}
		}
	}
}

// oldest yields the entries in use, by the age of their oldest hold.
func (s *shard[K]) oldest() iter.Seq2[rank, *entry[K]] {
	return func(yield func(rank, *entry[K]) bool) {
		unmet := s.keys.inUse.len
		for t := s.holders.first(); unmet > 0; t = s.holders.after(&t.shardLink) {
			if t != t.entry.holders.first() {
				continue
			}
			if unmet--; !yield(rank{since: t.since, order: t.id}, t.entry) {
				return
			}
		}
	}
}

// A ranking is the first keys of the shards seen so far.
type ranking[K comparable] struct {
	limit int
	top   []ranked[K]
}

type ranked[K comparable] struct {
	rank rank
	info *KeyInfo[K]
}

// enter merges entries, which come in order of rank, into r. It describes only
// those that make the cut.
func (s *shard[K]) enter(r *ranking[K], entries iter.Seq2[rank, *entry[K]]) {
	var merged []ranked[K]
	rest := r.top
	for rank, e := range entries {
		for len(rest) > 0 && rest[0].rank.compare(rank) <= 0 {
			merged, rest = append(merged, rest[0]), rest[1:]
		}
		if len(merged) < r.limit {
			info := s.describe(e, maxListed, maxListed)
			merged = append(merged, ranked[K]{rank, &info})
		}
		if len(merged) >= r.limit {
			break
		}
	}
	merged = append(merged, rest...)
	r.top = merged[:min(len(merged), r.limit)]
}

func (r *ranking[K]) keys() []KeyInfo[K] {
	var infos []KeyInfo[K]
	for _, key := range r.top {
		infos = append(infos, *key.info)
	}
	return infos
}
