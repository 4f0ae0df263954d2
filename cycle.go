package keylock

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A cycle is the error that explains a deadlock. The owner only collects it: it
// is worded by whoever reads it, because a key's String method is user code.
type cycle[K comparable] struct{ steps []step[K] }

// A step is one request's wait for a key.
type step[K comparable] struct {
	key            K
	waiter, holder string // labels
	queued         bool   // the waiter is not the first that is stuck in this line
	first          string // the label of the one that is
}

// A trail is a way through the stuck lines, from its last step back.
type trail[K comparable] struct {
	last step[K]
	rest *trail[K]
}

func (t *trail[K]) cycle() *cycle[K] {
	c := new(cycle[K])
	for ; t != nil; t = t.rest {
		c.steps = append(c.steps, t.last)
	}
	slices.Reverse(c.steps)
	return c
}

// cycleFrom follows stuck waiters from start, by the shortest way, to a hold that
// start's own job keeps. Failing that, it ends at a hold kept by a waiter that this job
// has passed. If a lowered limit has jammed a line there is neither, and it names
// only what start waits for.
func (f *forecast[K]) cycleFrom(start *ticket[K]) *cycle[K] {
	stuck := map[*job[K]][]*ticket[K]{} // by every job that waits for them
	for _, e := range f.entries {
		for _, t := range f.lines[e].waiters {
			for j := t.job(); j != nil; j = j.parent {
				stuck[j] = append(stuck[j], t)
			}
		}
	}
	type way struct {
		waiter *ticket[K]
		trail  *trail[K]
	}
	joined := map[*entry[K]]bool{}
	for _, own := range start.job().tickets {
		joined[own.ticket.entry] = true
	}
	var nearest, passed *trail[K]
	seen := map[*entry[K]]bool{start.entry: true}
	for ways := []way{{waiter: start}}; len(ways) > 0; ways = ways[1:] {
		w := ways[0].waiter
		l := f.lines[w.entry]
		for _, holder := range l.holders {
			if f.waits[holder.job()] == 0 {
				continue
			}
			here := &trail[K]{step[K]{
				key: w.entry.key, waiter: w.Label, holder: holder.Label,
				queued: l.waiters[0] != w, first: l.waiters[0].Label,
			}, ways[0].trail}
			if start.job().isWithin(holder.job()) {
				return here.cycle()
			}
			nearest = cmp.Or(nearest, here)
			for _, next := range stuck[holder.job()] {
				if joined[next.entry] && next.Priority < start.Priority {
					passed = cmp.Or(passed, here)
				}
				if !seen[next.entry] {
					seen[next.entry] = true
					ways = append(ways, way{next, here})
				}
			}
			delete(stuck, holder.job())
		}
	}
	return cmp.Or(passed, nearest).cycle()
}

func (c *cycle[K]) Unwrap() error { return ErrDeadlock }

func (c *cycle[K]) Error() string {
	var b strings.Builder
	b.WriteString(ErrDeadlock.Error())
	for i, s := range c.steps {
		if i == 0 {
			fmt.Fprintf(&b, ": %s waits", nameOf(s.waiter, "this request"))
		} else if s.waiter == "" || s.waiter == c.steps[i-1].holder {
			b.WriteString(", which waits")
		} else {
			fmt.Fprintf(&b, ", whose call %q waits", s.waiter)
		}
		fmt.Fprintf(&b, " for key %q", fmt.Sprint(s.key))
		if s.queued {
			fmt.Fprintf(&b, " behind %s", nameOf(s.first, "another waiter"))
		}
		fmt.Fprintf(&b, ", held by %s", nameOf(s.holder, "an unlabelled call"))
	}
	b.WriteString(", which cannot finish first")
	return b.String()
}

func nameOf(label, otherwise string) string {
	if label == "" {
		return otherwise
	}
	return fmt.Sprintf("%q", label)
}
