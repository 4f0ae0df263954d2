package keylock

import (
	"sync"
	"time"

	"github.com/keylock/keylock/internal/mailbox"
)

const (
	mailboxSize    = 64
	maxKeptNotices = 256 // room for more is given back after a burst
)

// An owner is the loop around one shard: it feeds the shard messages and the time,
// and delivers its verdicts. Its methods run on the goroutine that is in run. Others
// use only the mailbox and the pool.
type owner[K comparable] struct {
	mailbox mailbox.Mailbox[message[K]]
	tickets sync.Pool // of *ticket[K]

	life    *life
	shard   shard[K]
	outbox  outbox[K]
	timer   *time.Timer   // for the earliest deadline; made when first needed
	armedAt time.Duration // when the timer fires; 0 if it is not set
	drained chan struct{} // if not nil, closed once no key is in use
}

type message[K comparable] struct {
	op     op
	ticket *ticket[K]
	id     uint64   // for opRelease
	call   *call[K] // gets the one answer to opPeek, opUnlock and opVisit
}

type op uint8

const (
	opAcquire op = iota // the ticket gets a verdict
	opRelease           // not answered; the ticket is the owner's to recycle
	opLeave             // release or withdraw; the ticket is given back with left
	opPeek              // answered with the ticket's verdict so far
	opUnlock            // answered with done or notHeld
	opVisit             // run call.visit; answered with done
	opWake              // the timer fired; not answered
)

func newOwner[K comparable](life *life, maxWaiters, maxIdle int) *owner[K] {
	o := &owner[K]{life: life}
	o.shard.init(life.epoch, maxWaiters, maxIdle)
	o.mailbox.Init(mailboxSize, o.run)
	return o
}

// run serves messages until none is left and nothing is held.
func (o *owner[K]) run() {
	var m message[K]
	for served, received := 0, false; ; {
		if !received {
			m = o.mailbox.Receive()
		}
		// These were all sent before the clock is read, so no timeout starts early.
		queued := o.mailbox.Queued()
		now := time.Since(o.life.epoch)
		if o.life.isClosed() { // before a deadline can let anyone move up
			o.shard.close()
		}
		o.shard.tick(now)
		o.serve(m)
		for range queued {
			o.serve(o.mailbox.Receive())
		}
		served += 1 + queued

		inUse := o.shard.keys.inUse.len > 0
		if !inUse && o.drained != nil {
			close(o.drained)
			o.drained = nil
		}
		if at := o.shard.deadlines.earliest(); at != never && (o.armedAt == 0 || at < o.armedAt) {
			o.arm(at, now)
		}
		if received = !o.outbox.isEmpty() && o.outbox.flush(o.mailbox.Messages(), &m); received || inUse && !o.shard.closed {
			continue
		}
		o.disarm()
		if o.mailbox.Settle(served) {
			return
		}
		served = 0
	}
}

func (o *owner[K]) serve(m message[K]) {
	s, t := &o.shard, m.ticket
	// Checked before every message rather than on one from Close: a waiter failed
	// on another shard may release a key here, which must then go to nobody.
	if o.life.isClosed() {
		s.close()
	}

	answer := done
	switch m.op {
	case opAcquire:
		s.acquire(t)
	case opRelease:
		if t.id != m.id {
			break
		}
		if s.release(t); t.call != nil && t == &t.call.own {
			t.call.recycleWithOwn()
		} else {
			recycle(t)
		}
	case opLeave:
		s.leave(t)
	case opPeek:
		answer = t.verdict
	case opUnlock:
		if released := s.unlock(t.key, kindOf(&t.Request)); released != nil {
			recycle(released)
		} else {
			answer = notHeld
		}
	case opVisit:
		m.call.visit(s)
	case opWake:
		o.disarm() // so that run sets it again
	}

	// None of these sends can block. After a refusal, or left, a ticket is its sender's again.
	for i, n := range s.out {
		s.out[i].ticket = nil
		if k := n.ticket.call; k != nil {
			k.answers <- n.verdict
		} else {
			o.outbox.add(n.ticket.task, n.verdict)
		}
	}
	if s.out = s.out[:0]; cap(s.out) > maxKeptNotices {
		s.out = nil
	}
	if m.call != nil {
		m.call.answers <- answer
	}
}

func (o *owner[K]) arm(at, now time.Duration) {
	if o.armedAt = at; o.timer == nil {
		o.timer = time.AfterFunc(at-now, func() { o.mailbox.Send(message[K]{op: opWake}) })
	} else {
		o.timer.Reset(at - now)
	}
}

// disarm stops the timer, so that it cannot restart a stopped owner or keep one alive.
func (o *owner[K]) disarm() {
	if o.armedAt != 0 {
		o.armedAt = 0
		o.timer.Stop()
	}
}

// whenDrained returns a channel that is closed once no key is in use, or nil if none is.
func (o *owner[K]) whenDrained() <-chan struct{} {
	if o.shard.keys.inUse.len == 0 {
		return nil
	}
	if o.drained == nil {
		o.drained = make(chan struct{})
	}
	return o.drained
}
