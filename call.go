package keylock

import (
	"context"
	"sync/atomic"
)

// A call that has had more keys than this is not kept for reuse.
const maxPooledKeys = 64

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
	tickets      []*ticket[K]
	wantsReceipt bool // if there is no verdict at once, say so
	visit        func(*shard[K])

	waited bool // set by the owner: the last ticket had to wait

	// The caller's own.
	undecided int // tickets whose verdict is unread
	refused   bool
}

// join is the one way in for every call. It checks the request and sends it to its
// owners; wait or abandon must follow.
func (c *Coordinator[K]) join(ctx context.Context, keys []K, opts []Option, by method) (_ *call[K], err error) {
	c.start()
	k := c.newCall()
	if k.tickets, err = c.prepare(ctx, k.tickets, nil, keys, opts, by); err != nil {
		recycle(k.tickets...)
		k.recycle()
		return nil, err
	}
	if k.undecided = len(k.tickets); cap(k.answers) < 2*k.undecided {
		k.answers = make(chan verdict, 2*k.undecided)
	}
	for _, t := range k.tickets {
		t.call = k
	}
	// A receipt comes promptly, and so needs no select on the context. If the last
	// request made with k did not wait, this one will probably not either: a right
	// guess saves that select, and a wrong one costs a goroutine switch.
	k.wantsReceipt = k.undecided == 1 && (by&needsReceipt != 0 || !k.waited)
	k.waited = false
	c.submit(ctx, k.tickets, false)
	if k.wantsReceipt {
		k.take(<-k.answers)
	}
	return k, nil
}

// wait turns the verdicts into a hold and the context for its callback, or into an error.
func (k *call[K]) wait(ctx context.Context) (context.Context, Hold, error) {
	for k.undecided > 0 && !k.refused {
		ended := ctx.Done() // asked for only now, as it may allocate
		if ended == nil {
			k.take(<-k.answers) // much cheaper than a select
			continue
		}
		select {
		case v := <-k.answers:
			k.take(v)
		case <-ended:
			return nil, Hold{}, k.abandon(ctx)
		}
	}
	if k.refused || ctx.Err() != nil {
		return nil, Hold{}, k.abandon(ctx)
	}

	hold := holdOf(k.tickets)
	if k.c.takesNotes {
		k.c.observeGrant(ctx, k.tickets, hold)
		ctx = k.c.callbackContext(ctx, k.tickets)
	}
	for _, t := range k.tickets {
		if t.call = nil; t.byKey {
			t.returned.Store(true)
		}
	}
	k.recycle()
	return ctx, hold, nil
}

func (k *call[K]) take(v verdict) {
	if v != waiting {
		k.undecided--
		k.refused = k.refused || v != granted
	}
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
	k.c.send(opLeave, k.tickets) // the way that they came, so as not to overtake them
	for range k.tickets {
		for <-k.answers != left {
		}
	}
}

// fail ends a call whose tickets have left, and returns err.
func (k *call[K]) fail(ctx context.Context, err error) error {
	k.c.observe(ctx, k.tickets, err)
	recycle(k.tickets...)
	k.recycle()
	return err
}

func (c *Coordinator[K]) newCall() *call[K] {
	k := c.calls.get()
	if k.c == nil {
		k.c, k.answers = c, make(chan verdict, 2)
	}
	return k
}

func (k *call[K]) recycle() {
	if len(k.tickets) > maxPooledKeys {
		return
	}
	for i := range k.tickets { // quicker than clear, for one
		k.tickets[i] = nil
	}
	k.tickets, k.visit, k.refused = k.tickets[:0], nil, false
	k.c.calls.put(k)
}

// exchange sends o a message that gets one answer, and returns that.
func (c *Coordinator[K]) exchange(o *owner[K], op op, t *ticket[K], visit func(*shard[K])) verdict {
	k := c.newCall()
	k.visit = visit
	o.mailbox.Send(message[K]{op: op, ticket: t, call: k})
	answer := <-k.answers
	k.recycle()
	return answer
}

// ask runs visit on o's goroutine and waits for it. It is for this package's code
// only: user code must never run on an owner.
func (c *Coordinator[K]) ask(o *owner[K], visit func(*shard[K])) { c.exchange(o, opVisit, nil, visit) }

// askAll asks one owner after another.
func (c *Coordinator[K]) askAll(visit func(*shard[K])) {
	c.start()
	for _, o := range c.owners {
		c.ask(o, visit)
	}
}
