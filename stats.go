package keylock

import "time"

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
