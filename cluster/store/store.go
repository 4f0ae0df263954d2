// Package store is the seam between a cluster coordinator and whatever keeps its lines,
// as database/sql/driver is for database/sql. Only those who write a store need it.
//
// The coordinator owns requests, batches, retries, the timing of leases and warnings. A
// store keeps records, each on a lease, and says who holds what. Two rules make that safe:
//
//   - A grant never rests on a notification alone, since those get lost. It rests on an
//     answer of the store's that covers every record ahead.
//   - A record stays until it is left, or until its lease has outlived all the time that
//     Open and Renew promised. A store that can forget must grant nothing for that long.
//
// The interface will not change. Structs may gain fields whose zero value changes nothing.
package store

import (
	"context"
	"time"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/internal/shard"
)

// A Store serves one coordinator. Its methods are called from any goroutine, and must
// return soon after their ctx ends. Past its patience, a call fails with [Silence].
type Store interface {
	// Start comes once, before all else, and must not wait for the store.
	Start(Setup)
	// Stop ends the store's goroutines, and does not wait long for any that is stuck.
	// Only the three methods that look may follow.
	Stop()

	// Open makes a lease, whose id is not 0. It is sure to live for that long after the
	// call began, which should be about the TTL.
	Open(ctx context.Context, patience time.Duration) (lease int64, lasts time.Duration, f *Failure)
	// Renew answers as Open does. Its ctx lasts as long as the lease is kept. Several may
	// be under way, and none may wait for a Write.
	Renew(ctx context.Context, lease int64, patience time.Duration) (lasts time.Duration, f *Failure)
	// Revoke ends a lease and its records.
	Revoke(ctx context.Context, lease int64, patience time.Duration) *Failure
	// Write applies the leaves and then the joins, in order. One is under way at a time.
	// News of each join must follow, in the result or by [Setup.Tell].
	//
	// After a failure, what is still wanted comes again, though the failed batch may take
	// effect at any time. A join must take effect at most once, and one that does so
	// after its leave is a [Stray].
	Write(ctx context.Context, b Batch) ([]News, *Failure)

	// Count is up to date. It counts the keys in use, or with q.One only q.Key.
	Count(ctx context.Context, q Query) (int, *Failure)
	// Inspect describes q.Key, and may answer from a copy. A key that is not in use has no permits.
	Inspect(ctx context.Context, q Query) (keylock.KeyInfo[string], *Failure)
	// Snapshot fills in Taken, Busiest, Oldest and Keys. If the store cannot be reached,
	// it gives what it last saw, and when.
	Snapshot(ctx context.Context, maxKeys int) keylock.Snapshot[string]
}

// Setup is what a store knows of its coordinator.
type Setup struct {
	Name string // of the process; a ticket's label reads "name: label"
	TTL  time.Duration
	Beat time.Duration // how often a lease is renewed; lost news should be found as often

	// Tell passes news on, and returns once holders have been warned of it.
	Tell func([]News)
	// SetStatus replaces the status, and does not block.
	SetStatus func(Status)
}

// Status is what a store has to say beyond the outcome of its calls.
type Status struct {
	Trouble error // why news is not coming, or nil

	ClosedUntil time.Time // it grants nothing before then,
	WhyClosed   string    // because of this
}

// An ID names the record of a request. None is used twice.
type ID struct {
	Lease int64
	Seq   uint64
}

// A Claim is one key of a request, with the limit that its process knew.
type Claim struct {
	Key     string
	Permits int
}

// A Request joins the lines of its distinct keys at one instant. Its text is any bytes.
type Request struct {
	keylock.Request
	Seq    uint64 // rises from each to the next
	Claims []Claim
}

// IsTry reports whether r will not wait, so that a store may answer [Busy].
func (r *Request) IsTry() bool { return r.NoWait || r.HasTimeout && r.Timeout == 0 }

// A Batch is the changes of one Write. A store must not change it.
type Batch struct {
	Leaves   []ID  // on any lease; some may not exist
	Lease    int64 // the newest, which the joins go on; 0 if it is lost
	Joins    []Request
	Patience time.Duration
}

// A Query says what to look at.
type Query struct {
	Key string

	One      bool // for Count
	Released []ID // for Count: these are being left, and do not count

	// For Inspect: leave the asker's record out, and if it has a token list only the
	// waiters with a smaller one. Limit is the most holders to list, and the most waiters.
	Asker ID
	Token int64
	Limit int
}

// News is what became of a request of this process. It may be repeated, and come late.
type News struct {
	ID     ID
	State  State
	Token  int64 // with InLine: grows in line order, on every key
	Claims []int // with InLine, those that hold or have come to; with Busy, the one at fault
	Err    error // with Failed
}

// A State is a kind of News.
type State uint8

// The states.
const (
	InLine  State = iota // the first such news of a request lists every claim that holds
	Busy                 // it is a try, would have had to wait, and left no record
	Failed               // unless it holds already, it never will
	Gone                 // its record was taken away
	Dropped              // the store forgot its record, so a waiter joins again
	Stray                // its record exists though it was left, so it must be left again
)

// A Failure is a call that did not succeed. It may have taken effect all the same.
type Failure struct {
	Kind Kind
	Err  error // for users; it must not match a context's errors
}

// A Kind says what to do about a Failure.
type Kind uint8

// The kinds.
const (
	Passing      Kind = iota // ask again
	Silence                  // ask again for less, and wait longer
	TooMany                  // ask for fewer
	TooLarge                 // ask for less
	LeaseGone                // it ran out or was revoked
	LeaseDropped             // the store forgot it, so its waiters join again
	Final                    // asking again would change nothing
)

// Fits reports whether asked may hold a key beside holders like held. free is the
// smallest limit among them and asked, less their weights. A record holds a key once all
// ahead of it do and it fits, or there are none.
func Fits(asked, held *keylock.Request, free int) bool {
	return shard.Fits((*shard.Terms)(asked), (*shard.Terms)(held), free)
}
