package keylock

import (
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

// explain follows stuck waiters from start to a hold that j itself keeps, by the
// shortest way. If a lowered limit has jammed a line without j's doing there is no
// such way, and it names only what start waits for.
func (f *forecast[K]) explain(start *ticket[K], j *job) *cycle[K] {
	stuck := map[*job][]*ticket[K]{} // by every job that waits for them
	for e := range start.owner.contended.all() {
		for _, t := range f.lines[e].waiters {
			for outer := t.job; outer != nil; outer = outer.parent {
				stuck[outer] = append(stuck[outer], t)
			}
		}
	}
	type way struct {
		waiter *ticket[K]
		steps  []step[K]
	}
	var nearest []step[K]
	seen := map[*entry[K]]bool{start.entry: true}
	for ways := []way{{waiter: start}}; len(ways) > 0; ways = ways[1:] {
		w := ways[0].waiter
		l := f.lines[w.entry]
		for _, hold := range l.holders {
			if f.waits[hold.job] == 0 {
				continue
			}
			steps := append(slices.Clip(ways[0].steps), step[K]{
				key: w.entry.key, waiter: w.req.Label, holder: hold.req.Label,
				queued: l.waiters[0] != w, first: l.waiters[0].req.Label,
			})
			if j.isWithin(hold.job) {
				return &cycle[K]{steps}
			}
			if nearest == nil {
				nearest = steps
			}
			for _, next := range stuck[hold.job] {
				if !seen[next.entry] {
					seen[next.entry] = true
					ways = append(ways, way{next, steps})
				}
			}
		}
	}
	return &cycle[K]{nearest}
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
