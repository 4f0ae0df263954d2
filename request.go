package keylock

// How every request, a call's or a task's, becomes tickets and reaches its owners.
// That runs on the caller, so bad input and user code never reach an owner. Tickets
// are recycled by whoever has them last.

import (
	"context"
	"fmt"
)

// A request with more keys than this leaves nothing behind for reuse.
const maxPooledKeys = 64

// A request is what a call or a task asks for: one ticket for each distinct key.
type request[K comparable] struct {
	tickets []*ticket[K]
	one     [1]*ticket[K] // the array behind tickets, for most
	// The first ticket, if the request lasts until its release. Others come from their
	// owner's pool, which is slower.
	own ticket[K]
}

// A method is what sets the public ways to ask apart.
type method uint8

const (
	byDo      = callsBack | ownTicket
	byLock    = unlockByKey
	byTryLock = unlockByKey | neverWaits
	byReserve = needsReceipt
	byDoAll   = listOfKeys | arrivalOrder | callsBack
	byLockAll = listOfKeys | arrivalOrder
	byGo      = arrivalOrder | ownTicket
	byGoAll   = listOfKeys | arrivalOrder | ownTicket
)

const (
	unlockByKey  method = 1 << iota // Unlock may release its hold
	callsBack                       // it runs an fn and then releases
	ownTicket                       // no Hold of it gets out, so none can be released twice
	neverWaits                      // as with NoWait
	needsReceipt                    // it returns once it is in line
	listOfKeys                      // its errors name an index
	arrivalOrder                    // it cannot have a priority
)

// prepare makes every check that needs no owner, and fills in r's tickets. After an
// error r still has to be cleared.
func (c *Coordinator[K]) prepare(ctx context.Context, r *request[K], keys []K, opts []Option, by method) (err error) {
	req := Request{Weight: 1, NoWait: by&neverWaits != 0}
	if len(opts) > 0 {
		if err = req.fold(opts); err != nil {
			return err
		}
		if req.Priority != 0 && by&arrivalOrder != 0 {
			return fmt.Errorf("%w: Priority is %d, but calls for several keys and groups keep arrival order", ErrInvalid, req.Priority)
		}
	}
	if r.tickets == nil {
		r.tickets = r.one[:0]
	}
	var seen map[K]struct{}
	if len(keys) > 1 {
		seen = make(map[K]struct{}, len(keys))
	}
	for i, key := range keys {
		if by&listOfKeys == 0 {
			i = noIndex
		}
		if !c.plainKeys {
			if key, err = c.cfg.canonical(key); err != nil {
				return atIndex(i, err)
			}
		}
		if seen != nil {
			if seen[key] = struct{}{}; len(seen) == len(r.tickets) {
				continue // a duplicate
			}
		}
		permits := c.cfg.permits(key)
		if err = checkPermits(permits, req.Weight); err != nil {
			return atIndex(i, err)
		}
		t := &r.own
		if o := c.ownerOf(key); by&ownTicket != 0 && len(r.tickets) == 0 {
			t.owner = o
		} else {
			t = newTicket(o)
		}
		t.Request = req
		t.key, t.permits, t.index = key, permits, int32(i)
		t.byKey, t.several = by&unlockByKey != 0, len(keys) > 1
		r.tickets = append(r.tickets, t)
	}
	if c.takesNotes {
		c.addNotes(r.tickets)
	}
	return c.admit(ctx)
}

// admit says why no request may be made with ctx now, or returns nil.
func (c *Coordinator[K]) admit(ctx context.Context) error {
	if ctx == nil {
		return errNilCtx
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if !c.life.isOpen() {
		return ErrClosed
	}
	return nil
}

// submit hands a request's tickets to their owners. Unless it is told to see them
// there, several may still be with the forwarder when it returns.
func (c *Coordinator[K]) submit(ctx context.Context, tickets []*ticket[K], seeThere bool) {
	switch {
	case c.cfg.DetectDeadlocks:
		c.watch(ctx, tickets, true)
	case len(tickets) <= 1:
		sendEach(opAcquire, tickets)
	case seeThere:
		k := c.newCall()
		c.forwarder.mailbox.Send(parcel[K]{opAcquire, tickets, k})
		<-k.answers
		k.recycle()
	default:
		c.forwarder.mailbox.Send(parcel[K]{op: opAcquire, tickets: tickets})
	}
}

func sendEach[K comparable](op op, tickets []*ticket[K]) {
	for _, t := range tickets {
		t.owner.mailbox.Send(message[K]{op: op, ticket: t})
	}
}

// watch is the one way into the deadlock detector. The tickets become a job within
// ctx's, and if they are joining they do so in the same step.
func (c *Coordinator[K]) watch(ctx context.Context, tickets []*ticket[K], joining bool) {
	// c is the context key, so that coordinators do not see each other's jobs.
	parent, _ := ctx.Value(c).(*job[K])
	c.ask(c.owners[0], func(s *shard[K]) { s.watch(&job[K]{parent: parent}, tickets, joining) })
}

// callbackContext returns the context for the fn of a request that was granted.
func (c *Coordinator[K]) callbackContext(ctx context.Context, tickets []*ticket[K]) context.Context {
	if len(tickets) == 0 || tickets[0].job() == nil {
		return ctx
	}
	return context.WithValue(ctx, c, tickets[0].job())
}

// A pooled ticket is reused only with the owner that it was made for, which lets that
// owner read its id whenever a stale Hold is released.
func newTicket[K comparable](o *owner[K]) *ticket[K] {
	if t, ok := o.tickets.Get().(*ticket[K]); ok {
		return t
	}
	return &ticket[K]{owner: o}
}

// recycle is for whoever has a ticket last, its sender or its owner, once it is in no line.
func recycle[K comparable](t *ticket[K]) {
	t.forget()
	if t.returned.Load() {
		t.returned.Store(false)
	}
	t.owner.tickets.Put(t)
}

// clear recycles r's tickets, which are in no line.
func (r *request[K]) clear() {
	for _, t := range r.tickets {
		if t == &r.own {
			t.forget()
		} else {
			recycle(t)
		}
	}
	r.letGo()
}

// letGo empties r of tickets that live on without it.
func (r *request[K]) letGo() {
	if len(r.tickets) > maxPooledKeys {
		r.tickets = nil
	} else if len(r.tickets) > 1 {
		clear(r.tickets)
	}
	r.tickets = r.tickets[:0]
}

// forget drops what a ticket that is in no line would keep alive.
func (t *ticket[K]) forget() {
	var noKey K
	t.key, t.keyIsCopy, t.Label, t.notes, t.call, t.task = noKey, false, "", nil, nil, nil
}
