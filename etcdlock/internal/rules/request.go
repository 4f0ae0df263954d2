package rules

import (
	"container/list"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keylock/keylock"
)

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

// Check says why a request of this weight could never be granted, or returns nil.
func (c Claim) Check(weight int) error {
	if c.Permits < 1 {
		return fmt.Errorf("PermitsFor returned %d, want 1 or more", c.Permits)
	} else if weight > c.Permits {
		return fmt.Errorf("the Weight is %d, but the key's permits are %d", weight, c.Permits)
	}
	return nil
}

// A Caller hears what became of its request. Neither method may block or send an event.
type Caller interface {
	Answer(err error) // once; nil is a grant
	Warn(why error)   // the hold is lost
}

// A Request is one call of this process, from its arrival until its release.
type Request struct {
	keylock.Request
	Claims  []Claim
	Indexes []int // of each claim among the caller's keys; nil for a call for one key
	Bytes   int   // about the size of its record
	Began   time.Time
	Caller  Caller

	// The Machine sets these, and leaves them alone once it has answered.
	Seq       uint64
	Lease     *Lease // nil until it is sent
	Token     int64
	HeldSince []time.Time // by claim; zero while awaited

	stage                       Stage
	held                        int
	lost                        bool
	due                         time.Time // zero if it has no deadline
	inQueue, inWaiting, inHolds *list.Element
}

// A Stage is how far a request has come.
type Stage uint8

// The stages, in order.
const (
	Queued  Stage = iota // it is in no batch that is known to be applied
	Stored               // its place in line is not yet known
	Waiting              // in line
	Holding
	Over
)

// Stage returns how far r has come.
func (r *Request) Stage() Stage { return r.stage }

// ID names r's record. It is zero until r is sent.
func (r *Request) ID() ID {
	if r.Lease == nil {
		return ID{}
	}
	return ID{r.Lease.ID, r.Seq}
}

// Awaited is the first claim that r has not got, or 0 if it has all.
func (r *Request) Awaited() int { return max(0, slices.IndexFunc(r.HeldSince, time.Time.IsZero)) }

// Blame adds the index of a claim's key to err, in a call for several.
func (r *Request) Blame(claim int, err error) error {
	if r.Indexes == nil {
		return err
	}
	return fmt.Errorf("%w (keys[%d])", err, r.Indexes[claim])
}

// Admit takes a new request.
func (m *Machine) Admit(r *Request) {
	r.HeldSince = make([]time.Time, len(r.Claims))
	switch {
	case m.closing():
		r.stage = Over
		r.Caller.Answer(keylock.ErrClosed)
	case len(r.Claims) == 0:
		r.stage = Over
		r.Caller.Answer(nil)
	default:
		m.arrivals++
		m.tally.stats.Pending++
		r.Seq, r.inQueue, r.inWaiting = m.arrivals, m.queue.PushBack(r), m.waiting.PushBack(r)
		if r.NoWait || r.HasTimeout {
			m.setDeadline(r, r.Began.Add(max(r.Timeout, m.Beat())))
		}
	}
}

// Find returns the request that a record stands for, or nil.
func (m *Machine) Find(id ID) *Request { return m.sent[id] }

// Pending is how many requests have yet to learn their place in line.
func (m *Machine) Pending() int { return m.tally.stats.Pending }

// Waiters lists the requests that have not been answered, in order of arrival.
func (m *Machine) Waiters() []*Request { return requestsIn(&m.waiting) }

// Join says that r's place in line is known, and which of its claims hold at once.
func (m *Machine) Join(r *Request, token int64, holds func(claim int) bool) {
	unlink(&m.queue, &r.inQueue)
	r.stage, r.Token = Waiting, token
	m.tally.joined(r)
	for claim := range r.Claims {
		if holds(claim) {
			m.Grant(r, claim)
		}
	}
	switch {
	case r.stage == Holding:
	case r.NoWait:
		m.end(r, r.Blame(r.Awaited(), keylock.ErrBusy))
	case r.HasTimeout && m.now.Sub(r.Began) >= r.Timeout:
		m.end(r, r.Blame(r.Awaited(), keylock.ErrTimeout))
	default:
		m.tally.stats.Contended += uint64(len(r.Claims) - r.held)
		if r.HasTimeout {
			m.setDeadline(r, r.Began.Add(r.Timeout))
		}
	}
}

// Grant gives a request that has joined one of its keys.
func (m *Machine) Grant(r *Request, claim int) {
	if r.stage != Waiting || !r.HeldSince[claim].IsZero() {
		return
	}
	r.HeldSince[claim] = m.now
	m.tally.granted(m.now.Sub(r.Began))
	if r.held++; r.held == 1 {
		r.inHolds = m.holding.PushBack(r)
	}
	if r.held == len(r.Claims) {
		r.stage = Holding
		r.Lease.holders++
		m.clearDeadline(r)
		unlink(&m.waiting, &r.inWaiting)
		r.Caller.Answer(nil)
	}
}

var errVanished = errors.New("its record was deleted or changed, or its lease was revoked or ran out")

// Vanished says that r's record is no longer in the store as it was written.
func (m *Machine) Vanished(r *Request) { m.deprive(r, errVanished) }

// deprive warns a holder, or fails a waiter.
func (m *Machine) deprive(r *Request, why error) {
	if r.stage != Holding {
		m.End(r, Unavailable(why))
	} else if !r.lost {
		r.lost = true
		m.tally.stats.Lost += uint64(len(r.Claims))
		r.Caller.Warn(why)
	}
}

// End is the one way out for a request, at any stage. A caller that still waits gets err.
func (m *Machine) End(r *Request, err error) {
	if r.stage < Holding {
		m.tally.gaveUp(r, m.now)
	}
	m.end(r, err)
}

func (m *Machine) end(r *Request, err error) {
	switch r.stage {
	case Over:
		return
	case Holding:
		r.Lease.holders--
	default:
		r.Caller.Answer(err)
	}
	m.withdraw(r)
	m.clearDeadline(r)
	unlink(&m.queue, &r.inQueue)
	unlink(&m.waiting, &r.inWaiting)
	unlink(&m.holding, &r.inHolds)
	m.tally.ended(r, err, m.now)
	r.stage = Over
}

// FailWaiters ends every request that has not been answered.
func (m *Machine) FailWaiters(err error) {
	for _, r := range m.Waiters() {
		m.End(r, err)
	}
}

func dueBefore(a, b *Request) bool { return a.due.Before(b.due) || a.due.Equal(b.due) && a.Seq < b.Seq }

func (m *Machine) setDeadline(r *Request, due time.Time) {
	m.clearDeadline(r)
	r.due = due
	m.deadlines.ReplaceOrInsert(r)
}

func (m *Machine) clearDeadline(r *Request) {
	if !r.due.IsZero() {
		m.deadlines.Delete(r)
		r.due = time.Time{}
	}
}

func unlink(l *list.List, e **list.Element) {
	if *e != nil {
		l.Remove(*e)
		*e = nil
	}
}

func requestsIn(l *list.List) []*Request {
	all := make([]*Request, 0, l.Len())
	for e := l.Front(); e != nil; e = e.Next() {
		all = append(all, e.Value.(*Request))
	}
	return all
}
