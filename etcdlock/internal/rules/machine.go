// Package rules is what a lock on any leased store needs: requests and their stages,
// batches, leases and retries. Events and the time go in, and [Effects] come out. It
// has no goroutine, clock or I/O, and leaves who holds a key to whoever calls
// [Machine.Join] and [Machine.Grant].
package rules

import (
	"container/list"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/google/btree"

	"github.com/keylock/keylock"
)

// Effects is what a Machine asks for. No method may block or call the Machine back.
// Each call to the store is answered once, by the method named.
type Effects interface {
	GrantLease(patience time.Duration)       // LeaseGranted or LeaseFailed
	Revoke(l *Lease, patience time.Duration) // Revoked
	Write(b *Batch)                          // Written or WriteFailed
	Keep(k *Keeper) (stop func())            // runs k apart from the Machine
}

// HandOver is how long closing goes on trying to give keys back, even in a hurry.
const HandOver = time.Second

// A Machine is one process's requests and leases. For each event, call
// [Machine.Advance] first; after any number of events, call [Machine.Proceed].
type Machine struct {
	Timing
	// Withdrawn is told of each record that is to be deleted.
	Withdrawn func(ID)

	effects Effects
	rng     *rand.Rand
	now     time.Time
	wake    time.Time
	trouble *Retry // of the kind of call that failed last

	arrivals         uint64
	waiting, holding list.List // of *Request: those with a key still to get, and with one got
	sent             map[ID]*Request
	deadlines        *btree.BTreeG[*Request]
	tally            tally

	lease    *Lease   // for new requests; nil if there is none
	leases   []*Lease // and lost ones, until they are revoked
	granting bool
	grants   Retry

	writer

	closedAt, hurriedAt time.Time
	done, cutShort      bool
}

// New returns an idle Machine. overhead is about how many bytes the store needs to name a record.
func New(timing Timing, overhead int, rng *rand.Rand, effects Effects) *Machine {
	return &Machine{
		Timing: timing, effects: effects, rng: rng,
		sent: map[ID]*Request{}, deadlines: btree.NewG(8, dueBefore), tally: tally{keys: map[string]int{}},
		writer: writer{overhead: overhead, maxOps: maxBatchOps, maxBytes: maxBatchBytes},
	}
}

// Now is the time given to Advance.
func (m *Machine) Now() time.Time { return m.now }

// Advance sets the time, and ends the lease and the waits that it has passed.
func (m *Machine) Advance(now time.Time) {
	m.now = now
	if why := m.lease.Lost(now); why != nil {
		m.lose(m.lease, why)
	}
	for r, ok := m.deadlines.Min(); ok && !r.due.After(now); r, ok = m.deadlines.Min() {
		if r.stage == Waiting {
			m.End(r, r.Blame(r.Awaited(), keylock.ErrTimeout))
		} else {
			m.End(r, Unavailable(withCause(fmt.Errorf("no answer within %v", r.due.Sub(r.Began)), m.Trouble())))
		}
	}
}

// Proceed starts whatever the present state calls for, and returns when to come back
// if no event does, or the zero time. Requests are held back unless mayPut.
func (m *Machine) Proceed(mayPut bool) (wake time.Time) {
	if m.done {
		return time.Time{}
	}
	m.takeLease()
	m.revokeLeases()
	m.write(mayPut)
	m.finishClosing()
	if r, ok := m.deadlines.Min(); ok {
		m.Reached(r.due)
	}
	wake, m.wake = m.wake, time.Time{}
	return wake
}

// Reached reports whether at has come. If not, the next Proceed asks to be woken by then.
func (m *Machine) Reached(at time.Time) bool {
	if !at.After(m.now) {
		return true
	}
	if m.wake.IsZero() || at.Before(m.wake) {
		m.wake = at
	}
	return false
}

// BackOff notes that the kind of call which retry paces has failed.
func (m *Machine) BackOff(retry *Retry, f *Failure) {
	retry.fail(f, m.now, m.Grace(), m.rng)
	m.trouble = retry
}

// Trouble is the last error from the store, or nil if such a call has since succeeded.
func (m *Machine) Trouble() error {
	if m.trouble == nil {
		return nil
	}
	return m.trouble.err
}

// Close fails waiters and later requests, and gives each lease up once its holders have released.
func (m *Machine) Close() {
	if !m.closing() {
		m.closedAt = m.now
		m.FailWaiters(keylock.ErrClosed)
	}
}

// Hurry follows Close. It ends the holds that are left, or with none leaves HandOver to finish.
func (m *Machine) Hurry() {
	if !m.done && m.hurriedAt.IsZero() {
		m.hurriedAt = m.now
	}
}

// Closed reports whether all talk with the store is over, and whether Hurry cut it short.
func (m *Machine) Closed() (done, cutShort bool) { return m.done, m.cutShort }

func (m *Machine) closing() bool { return !m.closedAt.IsZero() }

var errClosed = errors.New("the coordinator was closed")

func (m *Machine) finishClosing() {
	if !m.closing() {
		return
	}
	tried := m.Reached(m.closedAt.Add(HandOver))
	m.leases = slices.DeleteFunc(m.leases, func(l *Lease) bool {
		return tried && l.holders == 0 && m.Reached(l.standing.Load().until.Add(m.Margin))
	})
	switch {
	case len(m.leases) == 0 && (!m.granting || tried):
		m.done = true
	case !m.hurriedAt.IsZero() && (m.holding.Len() > 0 || m.Reached(m.hurriedAt.Add(HandOver))):
		m.lose(m.lease, errClosed)
		m.done, m.cutShort = true, true
	}
}
