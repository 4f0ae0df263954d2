package keylock

import "time"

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

// Snapshot is a copy of a coordinator's totals, and of the keys that most need a look.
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
	c.start()
	var inUse bool
	c.ask(c.ownerOf(key), func(s *shard[K]) { inUse = s.keys.find(key) != nil })
	return inUse
}

// Count returns how many keys are held or awaited, at the same cost for any
// number. Each shard is read at its own instant, so the total is exact only with
// Shards: 1 or at rest.
func (c *Coordinator[K]) Count() int {
	n := 0
	c.askAll(func(s *shard[K]) { n += s.keys.inUse.len })
	return n
}

// Inspect returns who holds key and who waits for it. An invalid key has no permits.
func (c *Coordinator[K]) Inspect(key K) KeyInfo[K] {
	key, err := c.cfg.canonical(key)
	info := KeyInfo[K]{Key: key}
	if err != nil {
		return info
	}
	c.start()
	c.ask(c.ownerOf(key), func(s *shard[K]) {
		if e := s.keys.find(key); e != nil {
			info = s.describe(e, maxListed, maxListed)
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

// Snapshot returns the totals, up to maxKeys of the busiest keys and as many of the
// oldest; none if maxKeys <= 0. On each shard it visits the keys that have waiters,
// maxKeys others, and the oldest holds until it has met maxKeys keys. Each shard is
// read at its own instant.
func (c *Coordinator[K]) Snapshot(maxKeys int) Snapshot[K] {
	var sum totals
	busiest, oldest := ranking[K]{limit: maxKeys}, ranking[K]{limit: maxKeys}
	c.askAll(func(s *shard[K]) {
		s.addTo(&sum)
		if maxKeys > 0 {
			s.enter(&busiest, s.busiest(maxKeys))
			s.enter(&oldest, s.oldest())
		}
	})
	return Snapshot[K]{Taken: time.Now(), Stats: sum.stats(), Busiest: busiest.keys(), Oldest: oldest.keys()}
}
