package keylock

// How every request, a call's or a task's, becomes tickets and reaches its owners.
// All of this runs on the caller, so bad input and user code never reach an owner.

import (
	"context"
	"fmt"
)

// A method is what sets the public ways to ask apart.
type method uint8

const (
	byDo      method = 0
	byLock           = unlockByKey
	byTryLock        = unlockByKey | neverWaits
	byReserve        = needsReceipt
	byDoAll          = listOfKeys | arrivalOrder
	byGo             = arrivalOrder
	byGoAll          = listOfKeys | arrivalOrder
)

const (
	unlockByKey  method = 1 << iota // Unlock may release its hold
	neverWaits                      // as with NoWait
	needsReceipt                    // it returns once it is in line
	listOfKeys                      // its errors name an index
	arrivalOrder                    // it cannot have a priority
)

// prepare makes every check that needs no owner, and appends to tickets one for each
// distinct key, starting with own if that is not nil. After an error the caller still
// has to recycle them.
func (c *Coordinator[K]) prepare(ctx context.Context, tickets []*ticket[K], own *ticket[K], keys []K, opts []Option, by method) (_ []*ticket[K], err error) {
	req := Request{Weight: 1, NoWait: by&neverWaits != 0}
	if len(opts) > 0 {
		if err = req.fold(opts); err != nil {
			return tickets, err
		}
		if req.Priority != 0 && by&arrivalOrder != 0 {
			return tickets, fmt.Errorf("%w: Priority is %d, but calls for several keys and groups keep arrival order", ErrInvalid, req.Priority)
		}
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
				return tickets, atIndex(i, err)
			}
		}
		if seen != nil {
			if seen[key] = struct{}{}; len(seen) == len(tickets) {
				continue // a duplicate
			}
		}
		permits := c.cfg.permits(key)
		if err = checkPermits(permits, req.Weight); err != nil {
			return tickets, atIndex(i, err)
		}
		t := own
		if o := c.ownerOf(key); t == nil {
			t = newTicket(o)
		} else {
			t.owner, own = o, nil
		}
		t.key, t.Request, t.permits, t.index = key, req, permits, int32(i)
		t.byKey, t.several = by&unlockByKey != 0, len(keys) > 1
		tickets = append(tickets, t)
	}
	if c.takesNotes {
		c.addNotes(tickets)
	}
	return tickets, c.admit(ctx)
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
	case c.watch(ctx, tickets, true):
	case seeThere && len(tickets) > 1:
		k := c.newCall()
		c.forwarder.mailbox.Send(parcel[K]{opAcquire, tickets, k})
		<-k.answers
		k.recycle()
	default:
		c.send(opAcquire, tickets)
	}
}

func (c *Coordinator[K]) send(op op, tickets []*ticket[K]) {
	if len(tickets) > 1 {
		c.forwarder.mailbox.Send(parcel[K]{op: op, tickets: tickets})
	} else {
		sendEach(op, tickets)
	}
}

func sendEach[K comparable](op op, tickets []*ticket[K]) {
	for _, t := range tickets {
		t.owner.mailbox.Send(message[K]{op: op, ticket: t})
	}
}

// watch is the one way into the deadlock detector, and reports whether there is one.
// The tickets become a job within ctx's, and if they are joining they do so in the
// same step.
func (c *Coordinator[K]) watch(ctx context.Context, tickets []*ticket[K], joining bool) bool {
	if !c.cfg.DetectDeadlocks {
		return false
	}
	// c is the context key, so that coordinators do not see each other's jobs.
	parent, _ := ctx.Value(c).(*job[K])
	c.ask(c.owners[0], func(s *shard[K]) { s.watch(&job[K]{parent: parent}, tickets, joining) })
	return true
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
	t := o.tickets.get()
	if t.owner == nil { // otherwise a stale Hold may be reading it
		t.owner = o
	}
	return t
}

// recycle is for whoever has a ticket last, its sender or its owner, once it is in no line.
func recycle[K comparable](tickets ...*ticket[K]) {
	for _, t := range tickets {
		t.forget()
		t.call, t.task = nil, nil
		if t.returned.Load() {
			t.returned.Store(false)
		}
		t.owner.tickets.put(t)
	}
}
