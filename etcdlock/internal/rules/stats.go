package rules

import (
	"context"
	"errors"
	"time"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/internal/histogram"
)

// A tally counts this process's requests. Each key of a request counts its own outcome.
type tally struct {
	stats                              keylock.Stats
	keys                               map[string]int // how many requests stand in each line
	waitTime, failedWaitTime, holdTime histogram.Counts
}

func (t *tally) joined(r *Request) {
	t.stats.Pending--
	t.stats.Waiters += len(r.Claims)
	for _, c := range r.Claims {
		t.keys[c.Key]++
	}
}

func (t *tally) granted(waited time.Duration) {
	t.stats.Waiters--
	t.stats.Holders++
	t.stats.Granted++
	t.waitTime.Observe(waited)
}

func (t *tally) gaveUp(r *Request, now time.Time) {
	for range len(r.Claims) - r.held {
		t.failedWaitTime.Observe(now.Sub(r.Began))
	}
}

func (t *tally) ended(r *Request, err error, now time.Time) {
	failed := len(r.Claims) - r.held
	switch {
	case errors.Is(err, context.Canceled):
		t.stats.Canceled += uint64(failed)
	case errors.Is(err, keylock.ErrTimeout):
		t.stats.TimedOut += uint64(failed)
	default:
		t.stats.Rejected += uint64(failed)
	}
	if r.stage < Waiting {
		t.stats.Pending--
		return
	}
	t.stats.Waiters -= failed
	t.stats.Holders -= r.held
	for i, c := range r.Claims {
		if since := r.HeldSince[i]; !since.IsZero() {
			t.holdTime.Observe(now.Sub(since))
		}
		if t.keys[c.Key]--; t.keys[c.Key] == 0 {
			delete(t.keys, c.Key)
		}
	}
}

// Stats costs the same for any number of requests.
func (m *Machine) Stats() keylock.Stats {
	t := &m.tally
	stats := t.stats
	stats.Keys = len(t.keys)
	stats.WaitTime, stats.FailedWaitTime, stats.HoldTime = report(&t.waitTime), report(&t.failedWaitTime), report(&t.holdTime)
	if e := m.waiting.Front(); e != nil {
		stats.OldestWait = m.now.Sub(e.Value.(*Request).Began)
	}
	if e := m.holding.Front(); e != nil {
		for _, since := range e.Value.(*Request).HeldSince {
			if !since.IsZero() {
				stats.OldestHold = max(stats.OldestHold, m.now.Sub(since))
			}
		}
	}
	return stats
}

func report(c *histogram.Counts) keylock.Histogram {
	h := keylock.Histogram{Count: c.Total(), SumSeconds: c.Seconds()}
	for bound, count := range c.Buckets() {
		h.Buckets = append(h.Buckets, keylock.Bucket{UpperBound: bound, Count: count})
	}
	return h
}
