package keylock

import (
	"cmp"
	"context"
	"sync/atomic"
)

// A verdict is an owner's answer. The failures come first, in the order in which
// they take precedence when a call for several keys meets more than one.
type verdict uint8

const (
	closed verdict = iota
	busy
	timedOut
	queueFull
	deadlocked
	withdrawn
	granted
	waiting // no verdict yet; also the receipt for a place in line
	done    // a withdrawal, an unlock or a visit has been served
	notHeld // there was nothing to unlock
)

// A call is the caller's side of one request to an owner. Every request gets
// exactly one verdict, and the caller never leaves before it has read that. So no
// grant is lost, and the owner never reads a key after its caller has returned.
type call[K comparable] struct {
	owner *owner[K]
	// At most two answers are ever unread (a receipt and a verdict, or a verdict
	// and done), so the owner never blocks on it.
	answers chan verdict
	uses    atomic.Uint64 // how many reservations were claimed; see reserve.go

	// Set by the caller before it sends.
	key          K
	req          Request
	permits      int
	wantsReceipt bool // if there is no verdict at once, say so
	visit        func(*owner[K])

	// Set by the owner before it answers.
	place  place[K]
	cycle  *cycle[K] // for deadlocked
	waited bool      // the request had to wait; kept across uses as a guess about the next

	// The caller's own.
	verdict verdict // the last answer to the request
	index   int     // of key, in a call for several
}

func (o *owner[K]) newCall() *call[K] {
	c, ok := o.calls.Get().(*call[K])
	if !ok {
		c = &call[K]{answers: make(chan verdict, 2)}
	}
	c.owner, c.verdict = o, waiting
	return c
}

func (c *call[K]) recycle() {
	var noKey K
	c.key, c.req.Label, c.wantsReceipt, c.visit = noKey, "", false, nil
	c.place, c.cycle = place[K]{}, nil
	c.owner.calls.Put(c)
}

func (c *call[K]) send() {
	c.owner.mailbox.Send(message[K]{op: opAcquire, call: c})
}

// submit sends c's request. If the last one made with c did not wait, it asks for a
// receipt, which comes promptly and so needs no select on the context. A right
// guess saves that select; a wrong one costs a goroutine switch.
func (c *call[K]) submit() {
	c.wantsReceipt = !c.waited
	c.send()
}

// awaitReceipt reads c's first answer, if that was asked to come at once.
func (c *call[K]) awaitReceipt() {
	if c.wantsReceipt {
		c.verdict = <-c.answers
	}
}

// await reads the verdict, unless ended is closed first. c must be waiting, with any
// receipt read. Callers ask a context for ended only then, as it may allocate one.
func (c *call[K]) await(ended <-chan struct{}) {
	if ended == nil {
		c.verdict = <-c.answers // much cheaper than a select
		return
	}
	select {
	case c.verdict = <-c.answers:
	case <-ended:
	}
}

// finish waits for the verdict, turns it into a hold or an error, and recycles c.
func (c *call[K]) finish(ctx context.Context) (place[K], error) {
	if c.verdict == waiting {
		c.await(ctx.Done())
	}
	if c.verdict != granted || ctx.Err() != nil {
		return place[K]{}, c.abandon(ctx)
	}
	hold := c.place
	c.recycle()
	return hold, nil
}

// abandon undoes and recycles a call that was refused or whose ctx has ended, and says why.
func (c *call[K]) abandon(ctx context.Context) error {
	giveBack(c)
	err := cmp.Or(ctx.Err(), c.err())
	c.recycle()
	return err
}

// giveBack undoes calls, whatever became of them, and leaves each with its verdict.
func giveBack[K comparable](calls ...*call[K]) {
	for _, c := range calls {
		if c.verdict == waiting {
			c.owner.mailbox.Send(message[K]{op: opWithdraw, call: c})
		}
	}
	for _, c := range calls {
		if c.verdict == waiting {
			for v := <-c.answers; v != done; v = <-c.answers {
				c.verdict = v
			}
		}
		if c.verdict == granted {
			c.place.release()
		}
	}
}

func (c *call[K]) err() error {
	switch c.verdict {
	case closed:
		return ErrClosed
	case busy:
		return ErrBusy
	case timedOut:
		return ErrTimeout
	case queueFull:
		return ErrQueueFull
	case deadlocked:
		return c.cycle
	default:
		return context.Canceled
	}
}

// waitingTicket returns c's ticket if it is still in line. Only the owner calls it.
func (c *call[K]) waitingTicket() *ticket[K] {
	if c.place.isCurrent() && c.place.ticket.call != nil {
		return c.place.ticket
	}
	return nil
}

// ask runs visit on the owner's goroutine and waits for it. It is for this
// package's code only: user code must never run on an owner.
func (o *owner[K]) ask(visit func(*owner[K])) {
	c := o.newCall()
	c.visit = visit
	o.mailbox.Send(message[K]{op: opVisit, call: c})
	<-c.answers
	c.recycle()
}
