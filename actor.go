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
	outbox  outbox[K]
	timer   *time.Timer   // for the earliest deadline; made when first needed
	armedAt time.Duration // when the timer fires; 0 if it is not set
	drained chan struct{} // if not nil, closed once no key is in use
	shard   shard[K]
}

// A message is two words, which a channel copies faster than more.
type message[K comparable] struct {
	op     op
	ticket *ticket[K]
}

type op uint64

const (
	opAcquire op = iota // the ticket gets a verdict
	opLeave             // release or withdraw; the ticket is given back with left
	opWake              // the timer fired; no ticket, and not answered

	// Questions, whose ticket is a call's own and joins no line.
	opPeek   // answered with the verdict so far of call.about
	opUnlock // answered with done or notHeld
	opVisit  // run call.visit; answered with done

	opRelease // plus the id to release; not answered, and the ticket is the owner's to recycle
)

func newOwner[K comparable](life *life, maxWaiters, maxIdle int) *owner[K] {
	o := &owner[K]{life: life}
	o.shard.init(life.epoch, maxWaiters, maxIdle)
	o.mailbox.Init(mailboxSize, o.run)
	return o
}

// run serves messages until none is left and nothing is held.
func (o *owner[K]) run() {
	for served := 0; ; {
		served += o.serveBatch(o.mailbox.Receive())
		for !o.outbox.isEmpty() {
			if m, interrupted := o.outbox.flush(o.mailbox.Messages()); interrupted {
				served += o.serveBatch(m)
			}
		}
		if o.shard.keys.inUse.len > 0 && !o.shard.closed {
			continue
		}
		o.disarm()
		if o.mailbox.Settle(served) {
			return
		}
		served = 0
	}
}

// serveBatch serves first and the messages queued behind it, and returns their number.
func (o *owner[K]) serveBatch(first message[K]) int {
	// These were all sent before the clock is read, so no timeout starts early.
	queued := o.mailbox.Queued()
	now := time.Since(o.life.epoch)
	if o.life.isClosed() { // before a deadline can let anyone move up
		o.shard.close()
	}
	o.shard.tick(now)
	o.serve(first)
	for range queued {
		o.serve(o.mailbox.Receive())
	}
	if len(o.shard.out) > 0 {
		o.deliver()
	}

	if o.drained != nil && o.shard.keys.inUse.len == 0 {
		close(o.drained)
		o.drained = nil
	}
	if at := o.shard.deadlines.floor; at != never && (o.armedAt == 0 || at < o.armedAt) {
		o.arm(at, now)
	}
	return 1 + queued
}

func (o *owner[K]) serve(m message[K]) {
	s, t := &o.shard, m.ticket
	// Checked before every message rather than on one from Close: a waiter failed
	// on another shard may release a key here, which must then go to nobody.
	if o.life.isClosed() {
		s.close()
	}

	switch {
	case m.op == opAcquire:
		s.acquire(t)
	case m.op >= opRelease:
		if t.id != uint64(m.op-opRelease) {
			break
		}
		if s.release(t); t.by&ownTicket != 0 {
			t.call.recycleWithOwn()
		} else {
			recycle(t)
		}
	case m.op == opLeave:
		s.leave(t)
	case m.op == opWake:
		o.disarm() // so that serveBatch sets it again
	default:
		answer := o.answer(m)
		o.deliver() // so that whoever asked finds every earlier verdict
		t.call.answers <- answer
	}
}

func (o *owner[K]) answer(m message[K]) verdict {
	switch t := m.ticket; m.op {
	case opPeek:
		return t.call.about.verdict
	case opUnlock:
		released := o.shard.unlock(t.key, kindOf(&t.Request))
		if released == nil {
			return notHeld
		}
		recycle(released)
	case opVisit:
		t.call.visit(&o.shard)
	}
	return done
}

// deliver sends the shard's verdicts, which cannot block. After a refusal, or left, a
// ticket is its sender's again.
func (o *owner[K]) deliver() {
	out := o.shard.out
	if o.shard.out = o.shard.out[:0]; cap(out) > maxKeptNotices {
		o.shard.out = nil
	}
	for i, n := range out {
		out[i].ticket = nil
		if k := n.ticket.call; k != nil {
			k.answers <- n.verdict
		} else {
			o.outbox.add(n.ticket.task, n.verdict)
		}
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
