package etcdlock

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// holdsByTheRule is the rule as the docs word it, with no state.
func holdsByTheRule(upToIt []*record, key string) bool {
	var n, shared, weighted, total int
	smallest := 1 << 30
	for _, r := range upToIt {
		for _, c := range r.claims {
			if c.key != key {
				continue
			}
			n, total, smallest = n+1, total+r.Weight, min(smallest, c.permits)
			if r.Shared {
				shared++
			} else if !r.Exclusive {
				weighted++
			}
		}
	}
	return n == 1 || shared == n || weighted == n && total <= smallest
}

func TestViewFollowsTheRule(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	v := newView()
	var live []*record
	promoted := map[*place]bool{}
	for step := range 30_000 {
		if rng.IntN(12) < len(live) {
			i := rng.IntN(len(live))
			require.True(t, v.remove(live[i].path))
			live = slices.Delete(live, i, i+1)
		} else {
			r := &record{path: fmt.Sprint(step)}
			mode := rng.IntN(6)
			if r.Shared, r.Exclusive = mode < 2, mode == 2; mode > 2 {
				r.Weight = 1 + rng.IntN(2)
			}
			for _, key := range rng.Perm(3)[:1+rng.IntN(2)] {
				r.claims = append(r.claims, claim{fmt.Sprint(key), 2 + rng.IntN(4)})
			}
			v.add(r, time.Time{})
			live = append(live, r)
		}
		if rng.IntN(2) == 0 {
			continue // a revision may have several changes
		}
		for _, p := range v.advance(time.Time{}) {
			require.False(t, promoted[p])
			promoted[p] = true
		}
		keys := map[string]bool{}
		for i, r := range live {
			for j, c := range r.claims {
				keys[c.key] = true
				require.Equal(t, holdsByTheRule(live[:i+1], c.key), promoted[r.places[j]], "step %d", step)
			}
		}
		require.Len(t, v.lines, len(keys))
	}
}
