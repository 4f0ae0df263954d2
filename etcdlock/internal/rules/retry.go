package rules

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// Package etcdlock exports and documents these.
var (
	ErrLost        = errors.New("etcdlock: hold was lost")
	ErrUnavailable = errors.New("etcdlock: etcd is unavailable")
)

// Unavailable is the error of a request that the store let down.
func Unavailable(why error) error { return fmt.Errorf("%w: %w", ErrUnavailable, why) }

func withCause(err, cause error) error {
	if cause == nil {
		return err
	}
	return fmt.Errorf("%w; the last error was: %w", err, cause)
}

// A Failure is a call to the store that did not succeed. It may have been applied all the same.
type Failure struct {
	Kind Kind
	Err  error
}

// A Kind says what to do about a Failure.
type Kind uint8

// The kinds of Failure.
const (
	Passing    Kind = iota // ask again
	Silence                // ask again for less, and wait longer
	TooManyOps             // ask for fewer
	TooLarge               // ask for less
	LeaseGone
	Final // asking again would change nothing
)

// Timing is the lengths of time that follow from a lease's.
type Timing struct{ TTL, Margin time.Duration }

// Beat is how often a lease is renewed.
func (t Timing) Beat() time.Duration { return t.TTL / 5 }

// Grace is the longest pause before a retry, and how long news that is owed may take.
func (t Timing) Grace() time.Duration { return min(t.Beat()/2, 2*time.Second) }

// Patience is how long the next call that retry paces may take.
func (t Timing) Patience(retry *Retry) time.Duration {
	return min(t.TTL, max(time.Second, t.Beat())<<min(retry.silences, 2))
}

// A Retry paces one kind of call. The zero Retry is that of a call which last succeeded.
type Retry struct {
	At       time.Time // not before
	pause    time.Duration
	silences int
	err      error
}

const firstPause = 25 * time.Millisecond

// fail doubles the pause. The jitter keeps retries out of step with a client that
// takes its servers in turn, one of which is dead.
func (r *Retry) fail(f *Failure, now time.Time, longest time.Duration, rng *rand.Rand) {
	r.pause = min(longest, max(firstPause, 2*r.pause))
	r.At, r.err = now.Add(jitter(r.pause, rng)), f.Err
	if f.Kind == Silence {
		r.silences++
	}
}

func jitter(d time.Duration, rng *rand.Rand) time.Duration {
	return d - time.Duration(rng.Int64N(int64(d/3)+1))
}
