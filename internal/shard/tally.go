package shard

import (
	"time"

	"github.com/keylock/keylock/internal/histogram"
)

// A Tally is what shards have counted since first use.
type Tally struct {
	Contended, TimedOut, Canceled, Rejected uint64
	WaitTime, HoldTime, FailedWaitTime      histogram.Counts
}

func (t *Tally) refused(v Verdict) {
	switch v {
	case TimedOut:
		t.TimedOut++
	case Withdrawn:
		t.Canceled++
	default:
		t.Rejected++
	}
}

// Totals is the sum over the shards seen so far.
type Totals struct {
	Tally
	Keys, IdleKeys, Holders, Waiters   int
	Evicted                            uint64
	OldestHold, OldestCall, OldestWait time.Duration
}

// Count returns how many keys are in use.
func (s *Shard[K, S]) Count() int { return s.keys.inUse.Len() }

// AddTo costs the same for any number of keys.
func (s *Shard[K, S]) AddTo(sum *Totals) {
	sum.Keys += s.Count()
	sum.IdleKeys += len(s.keys.entries) - s.Count()
	sum.Evicted += s.keys.evicted
	sum.Holders += s.holders.Len()
	sum.Waiters += s.waiters.Len()
	sum.OldestHold = max(sum.OldestHold, s.age(s.holders.First()))
	sum.OldestCall = max(sum.OldestCall, s.age(s.oldestCall))
	sum.OldestWait = max(sum.OldestWait, s.age(s.waiters.First()))

	t := &s.tally
	sum.Contended += t.Contended
	sum.TimedOut += t.TimedOut
	sum.Canceled += t.Canceled
	sum.Rejected += t.Rejected
	sum.WaitTime.Add(&t.WaitTime)
	sum.HoldTime.Add(&t.HoldTime)
	sum.FailedWaitTime.Add(&t.FailedWaitTime)
}

func (s *Shard[K, S]) age(p *Place[K, S]) time.Duration {
	if p == nil {
		return 0
	}
	return s.now - p.since
}
