package sim

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/cluster/store"
)

// A ledger is what really happened, for the checks.
type ledger struct {
	calls, open, holds, lost int

	holding   []*call
	latest    map[string]map[mode]*call // the largest token that has begun, by key
	tokens    map[string]int64          // of every record ever put, by path
	deletedAt map[string]time.Time
	robbed    map[string]bool // records taken by hand, which gives their holders no margin
}

type mode struct {
	weight int
	shared bool
}

func newLedger() ledger {
	return ledger{
		latest: map[string]map[mode]*call{}, tokens: map[string]int64{},
		deletedAt: map[string]time.Time{}, robbed: map[string]bool{},
	}
}

// protected is false for the holds to which docs/cluster.md promises only their token.
func (w *world) protected(c *call) bool {
	return !c.isWarned() && !w.robbed[c.path] && w.now.After(c.p.pausedUntil)
}

// fit reports whether calls may hold key together.
func fit(key string, calls ...*call) bool {
	var n, shared, weighted, total int
	permits := 1 << 30
	for _, c := range calls {
		i := slices.IndexFunc(c.Claims, func(claim store.Claim) bool { return claim.Key == key })
		if i < 0 {
			continue
		}
		n, total, permits = n+1, total+c.Weight, min(permits, c.Claims[i].Permits)
		if c.Shared {
			shared++
		} else if !c.Exclusive {
			weighted++
		}
	}
	return n <= 1 || shared == n || weighted == n && total <= permits
}

// checkHolds runs after every step.
func (w *world) checkHolds() {
	live := slices.DeleteFunc(slices.Clone(w.holding), func(c *call) bool { return !w.protected(c) })
	for _, c := range w.holding {
		if gone, is := w.deletedAt[c.path]; is && !w.robbed[c.path] {
			due := gone.Add(-timing.Margin)
			if told := c.p.warned[c.Lease]; (told.IsZero() || told.After(due)) && c.p.pausedUntil.Before(due) {
				w.fail("%s was not warned a margin before its record went", c.Label)
			}
		}
	}
	for _, c := range live {
		for _, claim := range c.Claims {
			if !fit(claim.Key, live...) {
				w.fail("%s holds %s beside others that it must not", c.Label, claim.Key)
			}
		}
	}
}

func (w *world) began(c *call) {
	w.holds++
	w.holding = append(w.holding, c)
	if c.Token != w.tokens[c.path] {
		w.fail("%s has token %d, but its record has %d", c.Label, c.Token, w.tokens[c.path])
	}
	w.checkHolds()
	for _, claim := range c.Claims {
		if w.robbed[c.path] {
			break
		} else if w.latest[claim.Key] == nil {
			w.latest[claim.Key] = map[mode]*call{}
		}
		latest := w.latest[claim.Key]
		for _, earlier := range latest {
			if earlier.Token > c.Token && !fit(claim.Key, c, earlier) {
				w.fail("%s holds %s after one that was behind it in line", c.Label, claim.Key)
			}
		}
		if m := (mode{c.Weight, c.Shared}); latest[m] == nil || latest[m].Token < c.Token {
			latest[m] = c
		}
	}
	w.checkViewIsFresh(c.p)
}

// finished is where Do would look for a loss.
func (w *world) finished(c *call) {
	w.holding = slices.DeleteFunc(w.holding, func(other *call) bool { return other == c })
	_, stored := w.etcd.records[c.path]
	switch lost := c.warned || c.Lease.Lost(w.now) != nil; {
	case lost && w.faults&(drops|delays|pauses|cuts|revokes|jams) == 0 && !w.robbed[c.path] && !c.p.hurried:
		w.fail("%s was lost, though nothing kept its lease from being renewed", c.Label)
	case lost:
		w.lost++
	case !stored && !w.robbed[c.path]:
		w.fail("%s ends as if it had held throughout", c.Label)
	}
}

// checkViewIsFresh requires that a skipped delete heals within two beats, if etcd can be asked.
func (w *world) checkViewIsFresh(p *process) {
	if w.faults&(drops|delays|stalls|pauses|cuts) != 0 {
		return
	}
	for key := range keys {
		for _, holder := range p.view.Inspect(store.Query{Key: fmt.Sprint("k", key), Limit: 100}).Holders {
			if at, deleted := w.deletedAt[holder.Record]; deleted && w.now.Sub(at) > 2*beat {
				w.fail("%s still sees record %s, %v after it went", p.name, short(holder.Record), w.now.Sub(at))
			}
		}
	}
}

func (w *world) checkAllEnded() {
	if w.open > 0 {
		w.fail("%d calls never end", w.open)
	}
	for _, path := range slices.Sorted(maps.Keys(w.etcd.records)) {
		w.fail("record %s is left", short(path))
	}
	for _, p := range w.processes {
		s := p.rules.Stats()
		if s.Keys|s.Holders|s.Waiters|s.Pending != 0 || s.OldestHold|s.OldestWait != 0 || s.Granted != s.HoldTime.Count {
			s.WaitTime, s.HoldTime, s.FailedWaitTime = keylock.Histogram{}, keylock.Histogram{}, keylock.Histogram{}
			w.fail("%s is at rest, but its Stats are %+v", p.name, s)
		}
	}
}

func (w *world) checkAllClosed() {
	for _, p := range w.processes {
		if done, _ := p.rules.Closed(); !done {
			w.fail("%s never closes", p.name)
		}
	}
	if len(w.etcd.counters) > 0 {
		w.fail("%d leases are left", len(w.etcd.counters))
	}
}
