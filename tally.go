package keylock

import (
	"time"

	"github.com/keylock/keylock/internal/histogram"
)

// A tally is what a shard has counted since first use.
type tally struct {
	contended, timedOut, canceled, rejected uint64
	waitTime, holdTime, failedWaitTime      histogram.Counts
}

func (t *tally) refused(v verdict) {
	switch v {
	case timedOut:
		t.timedOut++
	case withdrawn:
		t.canceled++
	default:
		t.rejected++
	}
}

// totals is the Stats of the shards seen so far.
type totals struct {
	Stats                              // but for the histograms
	waitTime, holdTime, failedWaitTime histogram.Counts
}

func (s *shard[K]) addTo(sum *totals) {
	sum.Keys += s.keys.inUse.len
	sum.IdleKeys += s.keys.idle.len
	sum.Evicted += s.keys.evicted
	sum.Holders += s.holders.len
	sum.Waiters += s.waiters.len
	sum.OldestHold = max(sum.OldestHold, s.age(s.holders.first()))
	sum.OldestWait = max(sum.OldestWait, s.age(s.waiters.first()))

	t := &s.tally
	sum.Granted += t.waitTime.Total()
	sum.Contended += t.contended
	sum.TimedOut += t.timedOut
	sum.Canceled += t.canceled
	sum.Rejected += t.rejected
	sum.waitTime.Add(&t.waitTime)
	sum.holdTime.Add(&t.holdTime)
	sum.failedWaitTime.Add(&t.failedWaitTime)
}

func (s *shard[K]) age(t *ticket[K]) time.Duration {
	if t == nil {
		return 0
	}
	return s.now - t.since
}

func (sum *totals) stats() Stats {
	s := sum.Stats
	s.WaitTime, s.HoldTime = newHistogram(&sum.waitTime), newHistogram(&sum.holdTime)
	s.FailedWaitTime = newHistogram(&sum.failedWaitTime)
	return s
}

func newHistogram(c *histogram.Counts) Histogram {
	h := Histogram{Count: c.Total(), SumSeconds: c.Seconds(), Buckets: make([]Bucket, 0, histogram.NumBuckets)}
	for bound, count := range c.Buckets() {
		h.Buckets = append(h.Buckets, Bucket{bound, count})
	}
	return h
}
