package rules

import (
	"math/rand/v2"
	"time"
)

// A Keeper renews one lease and says when its holders must be warned. It shares only
// the lease's standing with the Machine, so both go on while the Machine is stalled.
type Keeper struct {
	Lease *Lease

	timing  Timing
	rng     *rand.Rand
	renewed time.Time // when the latest renewal that succeeded was sent
	next    time.Time
	retry   Retry
}

// A Duty is what a Keeper wants done.
type Duty uint8

// The duties.
const (
	Rest  Duty = iota
	Renew      // answer with Renewed or Failed; earlier renewals may still be under way
	Warn       // end the holders' contexts, wake the Machine, and stop
)

// Step returns what to do now, and when to come back if no answer does.
func (k *Keeper) Step(now time.Time) (duty Duty, wake time.Time) {
	if k.Lease.Lost(now) != nil {
		return Warn, time.Time{}
	}
	if !now.Before(k.next) {
		duty, k.next = Renew, now.Add(jitter(k.spacing(), k.rng))
	}
	if until := k.Lease.standing.Load().until; until.Before(k.next) {
		return duty, until
	}
	return duty, k.next
}

// spacing leaves time for several renewals, in case some go to a server that is silent.
func (k *Keeper) spacing() time.Duration {
	t := k.timing
	return max(firstPause, min(t.Beat()/2, (t.TTL-t.Margin-t.Beat())/5))
}

// Renewed counts from when the renewal was sent, since the reply may have been slow,
// and with the TTL that the store gave, since it may raise a short one.
func (k *Keeper) Renewed(sent time.Time, ttl time.Duration) {
	if sent.After(k.renewed) {
		k.renewed, k.next, k.retry = sent, sent.Add(k.timing.Beat()), Retry{}
		k.Lease.update(func(s *standing) { *s = standing{until: sent.Add(ttl - k.timing.Margin)} })
	}
}

// Failed says that the renewal sent at sent did not succeed.
func (k *Keeper) Failed(sent, now time.Time, f *Failure) {
	if f.Kind == LeaseGone {
		k.Lease.update(func(s *standing) { s.lost = errLeaseGone })
	} else if sent.After(k.renewed) {
		k.Lease.update(func(s *standing) { s.trouble = f.Err })
		if k.retry.fail(f, now, k.spacing(), k.rng); k.retry.At.Before(k.next) {
			k.next = k.retry.At
		}
	}
}
