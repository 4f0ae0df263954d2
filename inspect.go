package keylock

import (
	"cmp"
	"slices"
	"time"
)

const maxListed = 100

// KeyInfo is a copy of one key's state.
type KeyInfo[K comparable] struct {
	Key K // normalized
	// Available is never negative. It is 0 under a Shared or Exclusive hold, and
	// Permits when the key is not in use.
	Permits, Available     int
	NumHolders, NumWaiters int
	Holders, Waiters       []TicketInfo // in order; at present the first 100 of each
}

// TicketInfo describes a holder or a waiter.
type TicketInfo struct {
	Request
	Since time.Time // when a holder was granted, or a waiter joined the line
	// Record is the etcd key of the request, for etcdctl del. It is empty in process.
	Record string
}

// Snapshot is a copy of a coordinator's totals and busiest keys.
type Snapshot[K comparable] struct {
	Taken   time.Time
	Stats   Stats
	Busiest []KeyInfo[K] // keys in use: most waiters first, then longest in use
	Oldest  []KeyInfo[K] // keys in use, by the age of their oldest hold
}

// IsInUse reports whether key is held or awaited. The answer may be out of date
// by the time it is read: to act on it, use [Coordinator.TryLock].
func (c *Coordinator[K]) IsInUse(key K) bool {
	key, err := c.cfg.canonical(key)
	if err != nil {
		return false
	}
	var inUse bool
	c.ownerOf(key).ask(func(o *owner[K]) { inUse = o.keys.find(key) != nil })
	return inUse
}

// Count returns how many keys are held or awaited, at the same cost for any
// number. Each shard is read at its own instant, so the total is exact only with
// Shards: 1 or at rest.
func (c *Coordinator[K]) Count() int {
	n := 0
	for _, o := range c.allOwners() {
		o.ask(func(o *owner[K]) { n += o.keys.inUse.len })
	}
	return n
}

// Inspect returns who holds key and who waits for it. An invalid key has no permits.
func (c *Coordinator[K]) Inspect(key K) KeyInfo[K] {
	key, err := c.cfg.canonical(key)
	info := KeyInfo[K]{Key: key}
	if err != nil {
		return info
	}
	c.ownerOf(key).ask(func(o *owner[K]) {
		if e := o.keys.find(key); e != nil {
			info = o.describe(e)
		}
	})
	if info.NumHolders == 0 {
		info.Permits = max(0, c.cfg.permits(key))
		info.Available = info.Permits
	}
	return info
}

// Stats returns the totals. Its cost and exactness are those of [Coordinator.Count].
func (c *Coordinator[K]) Stats() Stats { return c.Snapshot(0).Stats }

// Snapshot returns the totals and up to maxKeys of the busiest keys; none if
// maxKeys <= 0. It visits the keys that have waiters and at most maxKeys others per
// shard. Each shard is read at its own instant.
func (c *Coordinator[K]) Snapshot(maxKeys int) Snapshot[K] {
	type ranked struct {
		rank rank
		info KeyInfo[K]
	}
	var (
		snap    Snapshot[K]
		sum     tally
		busiest []ranked
	)
	for _, o := range c.allOwners() {
		o.ask(func(o *owner[K]) {
			sum.add(&o.tally)
			snap.Stats.Keys += o.keys.inUse.len
			snap.Stats.IdleKeys += o.keys.idle.len
			snap.Stats.Evicted += o.keys.evicted
			for _, e := range o.busiest(maxKeys) {
				busiest = append(busiest, ranked{e.rank(), o.describe(e)})
			}
		})
	}
	snap.Taken = time.Now()
	sum.report(&snap.Stats)
	slices.SortFunc(busiest, func(a, b ranked) int { return a.rank.compare(b.rank) })
	for _, r := range busiest[:min(len(busiest), max(0, maxKeys))] {
		snap.Busiest = append(snap.Busiest, r.info)
	}
	return snap
}

type rank struct {
	waiters int
	since   time.Duration
	order   uint64
}

func (e *entry[K]) rank() rank { return rank{e.waiters.len, e.since, e.order} }

func (a rank) compare(b rank) int {
	return cmp.Or(cmp.Compare(b.waiters, a.waiters), cmp.Compare(a.since, b.since), cmp.Compare(a.order, b.order))
}

// busiest returns the owner's first n entries by rank.
func (o *owner[K]) busiest(n int) []*entry[K] {
	if n <= 0 {
		return nil
	}
	var top []*entry[K]
	trim := func() {
		slices.SortFunc(top, func(a, b *entry[K]) int { return a.rank().compare(b.rank()) })
		top = top[:min(n, len(top))]
	}
	for e := range o.contended.all() {
		if top = append(top, e); len(top)/2 >= n {
			trim() // as it goes, so that memory is bounded by n
		}
	}
	trim()
	for e := range o.keys.inUse.all() {
		if len(top) == n {
			break
		}
		if e.waiters.len == 0 {
			top = append(top, e)
		}
	}
	return top
}

func (o *owner[K]) describe(e *entry[K]) KeyInfo[K] {
	return KeyInfo[K]{
		Key: e.key, Permits: e.permits, Available: e.available(),
		NumHolders: e.holders.len, NumWaiters: e.waiters.len,
		Holders: o.describeTickets(&e.holders), Waiters: o.describeTickets(&e.waiters),
	}
}

func (o *owner[K]) describeTickets(l *list[ticket[K]]) []TicketInfo {
	var infos []TicketInfo
	for t := range l.all() {
		if infos = append(infos, TicketInfo{Request: t.req, Since: o.life.epoch.Add(t.since)}); len(infos) == maxListed {
			break
		}
	}
	return infos
}
