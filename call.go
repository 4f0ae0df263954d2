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
	visit func(*shard[K])

	// The caller's own.
	undecided    int // tickets whose verdict is unread
	receiptIsDue bool
	refused      bool
	waited       bool // its last granted ticket had to; kept across uses
}

// acquire is every call that waits for its keys. It returns a hold, or if the method
// calls back, runs fn under it.
func (c *Coordinator[K]) acquire(ctx context.Context, keys []K, opts []Option, by method, fn func(context.Context) error) (Hold, error) {
	if fn == nil && by&callsBack != 0 {
		return Hold{}, errNilFn
	}
	k, err := c.join(ctx, keys, opts, by)
	if err != nil {
		return Hold{}, err
	}
	// The wait is inlined here, and Do and Lock are small enough to be inlined in their
	// callers: after a goroutine switch, each frame to return through costs about 5%.
	for k.isUndecided() && k.take(k.next(k.ended(ctx))) {
	}
	if by == byDo && k.undecided == 0 && !k.refused && !c.takesNotes && ctx.Err() == nil {
		k.waited = k.own.waited
		defer k.own.release(k.own.id) // all that is left of finish and the Hold
		return Hold{}, fn(ctx)
	}
	ctx, hold, err := k.finish(ctx)
	if err != nil || fn == nil {
		return hold, err
	}
	defer hold.Release()
	return Hold{}, fn(ctx)
}

// join is the one way in for every call. It checks the request and sends it to its
// owners; finish or abandon must follow.
func (c *Coordinator[K]) join(ctx context.Context, keys []K, opts []Option, by method) (_ *call[K], err error) {
	k := c.newCall()
	if err = c.prepare(ctx, &k.request, keys, opts, by); err != nil {
		k.discard()
		return nil, err
	}
	if k.undecided = len(k.tickets); k.undecided > 1 && cap(k.answers) < 2*k.undecided {
		k.answers = make(chan verdict, 2*k.undecided)
	}
	// A receipt comes promptly, and so needs no select on the context. If the last
	// request made with k did not wait, this one will probably not either: a right
	// guess saves that select, and a wrong one costs a goroutine switch.
	k.receiptIsDue = len(keys) == 1 && (by&needsReceipt != 0 || !k.waited)
	for _, t := range k.tickets {
		t.call, t.wantsReceipt = k, k.receiptIsDue
	}
	c.submit(ctx, k.tickets, false)
	return k, nil
}

func (k *call[K]) isUndecided() bool { return k.undecided > 0 && !k.refused }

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

// take notes what next returned, and reports whether it was an answer.
func (k *call[K]) take(v verdict) bool {
	if k.receiptIsDue = false; v <= granted {
		k.undecided--
		k.refused = k.refused || v != granted
	}
	return v != done
}

// finish ends the wait, with a hold and the context for its callback or with an error.
func (k *call[K]) finish(ctx context.Context) (context.Context, Hold, error) {
	if k.refused || ctx.Err() != nil || k.undecided > 0 {
		return nil, Hold{}, k.abandon(ctx)
	}

	hold := holdOf(k.tickets)
	if k.c.takesNotes {
		k.c.observeGrant(ctx, k.tickets, hold)
		ctx = k.c.callbackContext(ctx, k.tickets)
	}
	if k.own.call != nil {
		k.waited = k.own.waited
		return ctx, hold, nil // the owner recycles k with its ticket
	}
	for _, t := range k.tickets {
		if t.call, k.waited = nil, t.waited; t.byKey {
			t.returned.Store(true)
		}
	}
	k.letGo()
	k.recycle()
	return ctx, hold, nil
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

// discard recycles a call with its tickets, which are in no line.
func (k *call[K]) discard() {
	k.clear()
	k.recycle()
}

func (c *Coordinator[K]) newCall() *call[K] {
	if k, ok := c.calls.Get().(*call[K]); ok {
		return k
	}
	c.start() // any call in the pool has seen to this
	return &call[K]{c: c, answers: make(chan verdict, 2)}
}

func (k *call[K]) recycle() {
	if cap(k.answers) <= 2*maxPooledKeys {
		k.refused = false
		k.c.calls.Put(k)
	}
}

// recycleWithOwn is discard for a Do that has been released. It runs on the owner.
func (k *call[K]) recycleWithOwn() {
	k.own.forget()
	k.tickets = k.tickets[:0]
	k.c.calls.Put(k)
}

// exchange sends o a message that gets one answer, and returns that.
func (c *Coordinator[K]) exchange(o *owner[K], op op, t *ticket[K], visit func(*shard[K])) verdict {
	k := c.newCall()
	k.visit = visit
	o.mailbox.Send(message[K]{op: op, ticket: t, call: k})
	answer := <-k.answers
	k.visit = nil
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
