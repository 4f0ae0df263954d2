package keylock

import (
	"context"
	"sync/atomic"
)

// A call is the caller's side of a request that it waits for. Every ticket gets
// exactly one verdict, and the caller never walks away before it has read that. So no
// grant is lost, and no owner reads a key after its caller has returned.
type call[K comparable] struct {
	c *Coordinator[K]
	// At most two answers for each ticket are ever unread (a receipt and a verdict, or
	// a verdict and left), so an owner never blocks on it.
	answers chan verdict
	uses    atomic.Uint64 // how many reservations were claimed; see reserve.go

	// Set by the caller before it sends.
	request[K]
	visit func(*shard[K]) // for opVisit
	about *ticket[K]      // for opPeek

	// The caller's own.
	ungranted    int // tickets whose grant is unread
	receiptIsDue bool
	refused      bool
	waited       bool // its last granted ticket had to; kept across uses
}

// join is the one way in for every call. It checks the request and sends it to its
// owners. wait follows, and then run or finish.
func (c *Coordinator[K]) join(ctx context.Context, keys []K, opts []Option, by method) (_ *call[K], err error) {
	k := c.newCall()
	// A receipt comes promptly, and so needs no select on the context. If the last
	// request made with k did not wait, this one will probably not either: a right
	// guess saves that select, and a wrong one costs a goroutine switch.
	if len(keys) == 1 && !k.waited {
		by |= needsReceipt
	}
	k.receiptIsDue = by&needsReceipt != 0
	if err = c.prepare(ctx, &k.request, keys, opts, by); err != nil {
		k.discard()
		return nil, err
	}
	if k.ungranted = len(k.tickets); k.ungranted == 1 && !c.takesNotes {
		k.tickets[0].send(opAcquire) // all that submit would do
		return k, nil
	}
	if cap(k.answers) < 2*k.ungranted {
		k.answers = make(chan verdict, 2*k.ungranted)
	}
	c.submit(ctx, k.tickets, false)
	return k, nil
}

// wait returns once every ticket is granted, one is refused, or ctx has ended. Do and
// lock have its loop written out: after a goroutine switch, the processor mispredicts
// the return from every frame.
func (k *call[K]) wait(ctx context.Context) {
	for k.ungranted > 0 && k.take(k.next(k.ended(ctx))) {
	}
}

// ended returns what may cut the wait for the next answer short. It asks ctx only
// when there is need, as that may allocate.
func (k *call[K]) ended(ctx context.Context) <-chan struct{} {
	if k.receiptIsDue {
		return nil
	}
	return ctx.Done()
}

// next returns the next answer, or done if ended is closed first.
func (k *call[K]) next(ended <-chan struct{}) verdict {
	if ended == nil {
		return <-k.answers // much cheaper than a select
	}
	select {
	case v := <-k.answers:
		return v
	case <-ended:
		return done
	}
}

// take notes what next returned, and reports whether the wait may go on.
func (k *call[K]) take(v verdict) bool {
	if k.receiptIsDue = false; v == granted {
		k.ungranted--
		return true
	}
	k.refused = v < granted
	return v == waiting
}

// run ends a call by running fn, or with the reason why not. It keeps the tickets meanwhile.
func (k *call[K]) run(ctx context.Context, fn func(context.Context) error) error {
	if k.ungranted > 0 || ctx.Err() != nil {
		return k.abandon(ctx)
	}
	defer k.release()
	if k.c.takesNotes {
		k.c.observe(ctx, k.tickets, nil)
		ctx = k.c.callbackContext(ctx, k.tickets)
	}
	return fn(ctx)
}

func (k *call[K]) release() {
	if t := &k.own; t.by&ownTicket != 0 {
		k.waited = t.waited
		t.release(t.id) // the owner recycles k with it
		return
	}
	for _, t := range k.tickets {
		k.waited = t.waited
		t.release(t.id)
	}
	k.letGo()
	k.recycle()
}

// finish ends a call by handing its tickets on as a hold, or with the reason why not.
func (k *call[K]) finish(ctx context.Context) (Hold, error) {
	if k.ungranted > 0 || ctx.Err() != nil {
		return Hold{}, k.abandon(ctx)
	}
	hold := holdOf(k.tickets)
	if k.c.takesNotes {
		k.c.observeGrant(ctx, k.tickets, hold)
	}
	for _, t := range k.tickets {
		if t.call, k.waited = nil, t.waited; t.by&unlockByKey != 0 {
			t.returned.Store(t.id)
		}
	}
	k.letGo()
	k.recycle()
	return hold, nil
}

// abandon undoes a call that was refused or whose ctx has ended, and says why.
func (k *call[K]) abandon(ctx context.Context) error {
	k.leave()
	return k.fail(ctx, failure(ctx, k.tickets))
}

// leave takes the tickets out of their lines, whatever became of them: a grant that
// crossed this is given back. They are then the caller's again, each with its verdict.
func (k *call[K]) leave() {
	if k.refused && len(k.tickets) == 1 {
		return
	}
	if len(k.tickets) > 1 { // the way that they came, so as not to overtake them
		k.c.forwarder.mailbox.Send(parcel[K]{op: opLeave, tickets: k.tickets})
	} else {
		sendEach(opLeave, k.tickets)
	}
	for range k.tickets {
		for <-k.answers != left {
		}
	}
}

// fail ends a call whose tickets have left, and returns err.
func (k *call[K]) fail(ctx context.Context, err error) error {
	k.c.observe(ctx, k.tickets, err)
	k.discard()
	return err
}
