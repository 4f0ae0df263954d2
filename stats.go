package keylock

import (
	"time"

	"github.com/keylock/keylock/internal/histogram"
)

// Stats is a coordinator's present size and its totals since first use. Each key
// of a call for several counts its own outcome. A request refused before it reached
// a line (by a bad argument, a context already done or a closed coordinator) counts nowhere.
type Stats struct {
	Keys, Holders, Waiters, IdleKeys int // at present; Keys are those in use

	Granted   uint64
	Contended uint64    // had to wait; counted on joining the line, whatever came of it
	TimedOut  uint64    // ErrTimeout
	Canceled  uint64    // left a line by its context, by Cancel, or because another of its keys failed
	Rejected  uint64    // ErrBusy, ErrQueueFull, ErrDeadlock, or a waiter failed by Close
	Evicted   uint64    // idle entries dropped
	WaitTime  Histogram // one sample per grant
	HoldTime  Histogram // one sample per release

	FailedWaitTime         Histogram     // one sample per waiter that left ungranted
	OldestHold, OldestWait time.Duration // ages at present; 0 if there is none

	// These are 0 in process.
	Pending int    // requests that etcd has not yet answered for
	Lost    uint64 // holds ended by etcdlock.ErrLost
}

// Histogram is a distribution of durations.
type Histogram struct {
	Count      uint64
	SumSeconds float64
	Buckets    []Bucket // by rising bound; samples above the last are only in Count
}

// Bucket is the number of samples at or below a bound. Bounds may change between releases.
type Bucket struct {
	UpperBound time.Duration
	Count      uint64
}

// Quantile estimates the q-quantile by interpolating within its bucket. q is
// clamped to [0, 1], with NaN as 0. An empty histogram gives 0, and a quantile
// above the last bound gives that bound.
func (h Histogram) Quantile(q float64) time.Duration {
	if h.Count == 0 {
		return 0
	}
	var rank float64
	if q > 0 {
		rank = min(q, 1) * float64(h.Count)
	}
	var below Bucket
	for _, b := range h.Buckets {
		if b.Count > below.Count && float64(b.Count) >= rank {
			part := (rank - float64(below.Count)) / float64(b.Count-below.Count)
			return b.UpperBound - time.Duration((1-part)*float64(b.UpperBound-below.UpperBound))
		}
		below = b
	}
	return below.UpperBound
}

// A tally is one owner's share of the Stats.
type tally struct {
	waiters                                 int
	contended, timedOut, canceled, rejected uint64
	waitTime, holdTime                      histogram.Counts
}

func (t *tally) granted(waited time.Duration) { t.waitTime.Observe(waited) }
func (t *tally) released(held time.Duration)  { t.holdTime.Observe(held) }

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

func (t *tally) add(other *tally) {
	t.waiters += other.waiters
	t.contended += other.contended
	t.timedOut += other.timedOut
	t.canceled += other.canceled
	t.rejected += other.rejected
	t.waitTime.Add(&other.waitTime)
	t.holdTime.Add(&other.holdTime)
}

func (t *tally) report(s *Stats) {
	s.WaitTime, s.HoldTime = newHistogram(&t.waitTime), newHistogram(&t.holdTime)
	s.Granted = s.WaitTime.Count
	s.Holders, s.Waiters = int(s.Granted-s.HoldTime.Count), t.waiters
	s.Contended, s.TimedOut, s.Canceled, s.Rejected = t.contended, t.timedOut, t.canceled, t.rejected
}

func newHistogram(c *histogram.Counts) Histogram {
	h := Histogram{Count: c.Total(), SumSeconds: c.Seconds()}
	for bound, count := range c.Buckets() {
		h.Buckets = append(h.Buckets, Bucket{bound, count})
	}
	return h
}
