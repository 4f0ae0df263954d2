package etcdlock

import (
	"context"
	"errors"
	"time"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/internal/histogram"
)

// A tally counts this process's requests. Each key of a request counts its own outcome.
type tally struct {
	stats              keylock.Stats
	keys               map[string]int // how many requests stand in each line
	waitTime, holdTime histogram.Counts
}

func (t *tally) joined(r *request) {
	t.stats.Waiters += len(r.claims)
	for _, c := range r.claims {
		t.keys[c.key]++
	}
}

func (t *tally) granted(waited time.Duration) {
	t.stats.Waiters--
	t.stats.Holders++
	t.stats.Granted++
	t.waitTime.Observe(waited)
}

func (t *tally) ended(r *request, err error, now time.Time) {
	failed := len(r.claims) - r.held
	switch {
	case errors.Is(err, context.Canceled):
		t.stats.Canceled += uint64(failed)
	case errors.Is(err, keylock.ErrTimeout):
		t.stats.TimedOut += uint64(failed)
	default:
		t.stats.Rejected += uint64(failed)
	}
	if r.stage < waiting {
		return
	}
	t.stats.Waiters -= failed
	t.stats.Holders -= r.held
	for i, c := range r.claims {
		if since := r.heldSince[i]; !since.IsZero() {
			t.holdTime.Observe(now.Sub(since))
		}
		if t.keys[c.key]--; t.keys[c.key] == 0 {
			delete(t.keys, c.key)
		}
	}
}

func (t *tally) report() keylock.Stats {
	stats := t.stats
	stats.Keys, stats.WaitTime, stats.HoldTime = len(t.keys), newHistogram(&t.waitTime), newHistogram(&t.holdTime)
	return stats
}

func newHistogram(c *histogram.Counts) keylock.Histogram {
	h := keylock.Histogram{Count: c.Total(), SumSeconds: c.Seconds()}
	for bound, count := range c.Buckets() {
		h.Buckets = append(h.Buckets, keylock.Bucket{UpperBound: bound, Count: count})
	}
	return h
}
