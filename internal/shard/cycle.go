package shard

import (
	"cmp"
	"slices"
)

// A Step is one request's wait for a key, on the way round a deadlock.
type Step[K comparable] struct {
	Key            K
	Waiter, Holder string // labels
	Queued         bool   // the waiter is not the first that is stuck in this line
	First          string // the label of the one that is
}

// A trail is a way through the stuck lines, from its last step back.
type trail[K comparable] struct {
	last Step[K]
	rest *trail[K]
}

func (t *trail[K]) cycle() (steps []Step[K]) {
	for ; t != nil; t = t.rest {
		steps = append(steps, t.last)
	}
	slices.Reverse(steps)
	return steps
}

// cycleFrom follows stuck waiters from start, by the shortest way, to a hold that
// start's own job keeps. Failing that, it ends at a hold kept by a waiter that this job
// has passed. If a lowered limit has jammed a line there is neither, and it names
// only what start waits for.
func (f *forecast[K, S]) cycleFrom(start *Place[K, S]) []Step[K] {
	stuck := map[*Job[K, S]][]*Place[K, S]{} // by every job that waits for them
	for _, e := range f.entries {
		for _, p := range f.lines[e].waiters {
			for j := p.Job(); j != nil; j = j.parent {
				stuck[j] = append(stuck[j], p)
			}
		}
	}
	type way struct {
		waiter *Place[K, S]
		trail  *trail[K]
	}
	joined := map[*Entry[K, S]]bool{}
	for _, own := range start.Job().places {
		joined[own.place.entry] = true
	}
	var nearest, passed *trail[K]
	seen := map[*Entry[K, S]]bool{start.entry: true}
	for ways := []way{{waiter: start}}; len(ways) > 0; ways = ways[1:] {
		w := ways[0].waiter
		l := f.lines[w.entry]
		for _, holder := range l.holders {
			if f.waits[holder.Job()] == 0 {
				continue
			}
			here := &trail[K]{Step[K]{
				Key: w.entry.key, Waiter: w.Label, Holder: holder.Label,
				Queued: l.waiters[0] != w, First: l.waiters[0].Label,
			}, ways[0].trail}
			if start.Job().isWithin(holder.Job()) {
				return here.cycle()
			}
			nearest = cmp.Or(nearest, here)
			for _, next := range stuck[holder.Job()] {
				if joined[next.entry] && next.Priority < start.Priority {
					passed = cmp.Or(passed, here)
				}
				if !seen[next.entry] {
					seen[next.entry] = true
					ways = append(ways, way{next, here})
				}
			}
			delete(stuck, holder.Job())
		}
	}
	return cmp.Or(passed, nearest).cycle()
}
