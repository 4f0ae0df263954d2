package keylock

import (
	"sync"
	"time"

	"github.com/keylock/keylock/internal/mailbox"
)

const mailboxSize = 64

// An owner holds all state of one shard. Other goroutines use only its mailbox,
// its life and the pool of calls; the rest belongs to whichever goroutine is in run.
type owner[K comparable] struct {
	mailbox mailbox.Mailbox[message[K]]
	life    *life
	calls   *sync.Pool // of *call[K]; one for all owners, since a goroutine moves between them

	now        time.Duration // since life.epoch; read once for each batch of messages
	maxWaiters int
	keys       table[K]
	contended  list[entry[K]] // the entries that have waiters
	deadlines  deadlines[K]
	spare      *ticket[K] // unused, and quicker to reach than the pool
	tickets    sync.Pool  // of *ticket[K]
	arrivals   uint64     // the id of the latest ticket
	tally      tally
	drained    chan struct{} // if not nil, closed once no key is in use
}

type message[K comparable] struct {
	op    op
	call  *call[K]
	place place[K] // for opRelease
}

type op uint8

const (
	opAcquire  op = iota // answered with a verdict
	opWithdraw           // the caller stopped waiting; answered with done
	opRelease            // not answered
	opUnlock             // answered with done or notHeld
	opVisit              // run call.visit; answered with done
	opWake               // the timer fired; not answered
)

func newOwner[K comparable](life *life, calls *sync.Pool, maxWaiters, maxIdle int) *owner[K] {
	o := &owner[K]{life: life, calls: calls, maxWaiters: maxWaiters}
	o.keys.init(maxIdle)
	o.deadlines.wake = func() { o.mailbox.Send(message[K]{op: opWake}) }
	o.mailbox.Init(mailboxSize, o.run)
	return o
}

// run serves messages until none is left and nothing is held.
func (o *owner[K]) run() {
	served := 0
	for {
		m := o.mailbox.Receive()
		// These were all sent before the clock is read, so no timeout starts early.
		queued := o.mailbox.Queued()
		o.now = time.Since(o.life.epoch)
		o.serve(m)
		for range queued {
			o.serve(o.mailbox.Receive())
		}
		served += 1 + queued

		if o.keys.inUse.len == 0 && o.drained != nil {
			close(o.drained)
			o.drained = nil
		}
		if o.keys.inUse.len > 0 && !o.life.isClosed() {
			if o.deadlines.needsArming() {
				o.deadlines.arm(o.now)
			}
			continue
		}
		o.deadlines.disarm()
		if o.mailbox.Settle(served) {
			return
		}
		served = 0
	}
}

func (o *owner[K]) serve(m message[K]) {
	// Checked before every message rather than on one from Close: a waiter failed
	// on another shard may release a key here, which must then go to nobody.
	if o.life.isClosed() {
		o.failAllWaiters()
	}
	for o.deadlines.mayBeDue(o.now) {
		if t := o.deadlines.due(o.now); t != nil {
			o.fail(t, timedOut)
		}
	}

	switch m.op {
	case opAcquire:
		o.acquire(m.call)
	case opRelease:
		if m.place.isCurrent() {
			o.release(m.place.ticket)
		}
	case opWithdraw:
		if t := m.call.waitingTicket(); t != nil {
			o.fail(t, withdrawn)
		}
		m.call.answers <- done
	case opUnlock:
		m.call.answers <- o.unlock(m.call.key)
	case opVisit:
		m.call.visit(o)
		m.call.answers <- done
	case opWake:
		o.deadlines.disarm() // so that run sets it again
	}
}

// acquire grants c's key, refuses it, or puts c in line.
func (o *owner[K]) acquire(c *call[K]) {
	if !o.life.isOpen() {
		c.answers <- closed
		return
	}
	e := o.keys.use(c.key, o.now)
	if e.permits != c.permits {
		e.permits = c.permits
		o.advance(e)
	}
	c.waited = false
	switch {
	case e.admits(&c.req):
		o.grant(o.newTicket(c, e))
	case c.req.NoWait:
		o.refuse(c, busy)
	case c.req.HasTimeout && c.req.Timeout == 0:
		o.refuse(c, timedOut)
	case o.maxWaiters > 0 && e.waiters.len >= o.maxWaiters:
		o.refuse(c, queueFull)
	default:
		c.waited = true
		o.enqueue(o.newTicket(c, e))
		if c.wantsReceipt {
			c.answers <- waiting
		}
	}
}

func (o *owner[K]) grant(t *ticket[K]) {
	t.entry.addHolder(t)
	o.tally.granted(o.now - t.since)
	c := t.call
	t.call, t.since = nil, o.now
	c.answers <- granted
}

func (o *owner[K]) refuse(c *call[K], v verdict) {
	o.tally.refused(v)
	c.answers <- v
}

func (o *owner[K]) release(t *ticket[K]) {
	e := t.entry
	e.removeHolder(t)
	o.tally.released(o.now - t.since)
	o.recycle(t)
	if e.waiters.len > 0 {
		o.advance(e)
	} else if e.holders.len == 0 {
		o.keys.retire(e)
	}
}

// advance grants the waiters at the head of e's line for as long as they fit.
func (o *owner[K]) advance(e *entry[K]) {
	for t := e.next(); t != nil; t = e.next() {
		o.dequeue(t)
		o.grant(t)
	}
}

func (o *owner[K]) enqueue(t *ticket[K]) {
	e := t.entry
	if e.waiters.len == 0 {
		o.contended.push(&e.contendedLink, e)
	}
	e.waiters.push(&t.link, t)
	if at := t.deadline(); at != never {
		o.deadlines.add(t, at)
	}
	o.tally.waiters++
	o.tally.contended++
}

func (o *owner[K]) dequeue(t *ticket[K]) {
	e := t.entry
	e.waiters.remove(&t.link)
	if e.waiters.len == 0 {
		o.contended.remove(&e.contendedLink)
	}
	if at := t.deadline(); at != never {
		o.deadlines.remove(t, at)
	}
	o.tally.waiters--
}

// fail takes a waiter out of its line and lets those behind it move up. The key
// stays in use, because a line with a waiter always has a holder.
func (o *owner[K]) fail(t *ticket[K], v verdict) {
	e := t.entry
	o.drop(t, v)
	o.advance(e)
}

func (o *owner[K]) failAllWaiters() {
	for o.contended.len > 0 {
		o.drop(o.contended.first().waiters.first(), closed)
	}
}

func (o *owner[K]) drop(t *ticket[K], v verdict) {
	c := t.call
	o.dequeue(t)
	o.recycle(t)
	o.refuse(c, v)
}
