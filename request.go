package keylock

// How every request, a call's or a task's, becomes tickets and reaches its owners.
// That runs on the caller, so bad input and user code never reach an owner.

import (
	"context"
	"fmt"
)

// A request is what a call or a task asks for: one ticket for each distinct key.
type request[K comparable] struct {
	tickets []*ticket[K]
	one     [1]*ticket[K] // the array behind tickets, for most
	// The first ticket, if the request lasts until its release. Others come from their
	// owner's pool, which is slower, and copy their terms from this one.
	own ticket[K]
}

// A method is what sets the public ways to ask apart.
type method uint8

const (
	byDo      = ownTicket
	byLock    = unlockByKey
	byTryLock = unlockByKey | neverWaits
	byReserve = needsReceipt
	byDoAll   = listOfKeys | arrivalOrder
	byLockAll = listOfKeys | arrivalOrder
	byGo      = arrivalOrder | ownTicket
	byGoAll   = listOfKeys | arrivalOrder | ownTicket
)

const (
	unlockByKey  method = 1 << iota // Unlock may release its hold
	ownTicket                       // no Hold of it gets out, so none can be released twice
	neverWaits                      // as with NoWait
	needsReceipt                    // a ticket that has to wait says so at once
	listOfKeys                      // its errors name an index
	arrivalOrder                    // it cannot have a priority
	severalKeys                     // it may have other tickets; added by addTickets
)

// prepare makes every check that needs no owner, and fills in r's tickets. After an
// error r still has to be cleared.
func (c *Coordinator[K]) prepare(ctx context.Context, r *request[K], keys []K, opts []Option, by method) (err error) {
	r.own.Request = Request{} // a filled literal would be built aside and copied
	r.own.by, r.own.Weight, r.own.NoWait = by, 1, by&neverWaits != 0
	if len(opts) > 0 {
		if err = r.own.fold(opts); err != nil {
			return err
		}
		if r.own.Priority != 0 && by&arrivalOrder != 0 {
			return priorityError(r.own.Priority)
		}
	}
	if by&listOfKeys == 0 {
		err = c.addTicket(r, keys[0], noIndex, nil)
	} else {
		err = c.addTickets(r, keys)
	}
	if err != nil {
		return err
	}
	if c.takesNotes {
		c.addNotes(r.tickets)
	}
	return c.admit(ctx)
}

func priorityError(priority int) error {
	return fmt.Errorf("%w: Priority is %d, but calls for several keys and groups keep arrival order", ErrInvalid, priority)
}

func (c *Coordinator[K]) addTickets(r *request[K], keys []K) error {
	if len(keys) > 1 {
		r.own.by |= severalKeys
	}
	seen := make(map[K]struct{}, len(keys))
	for i, key := range keys {
		if err := c.addTicket(r, key, i, seen); err != nil {
			return atIndex(i, err)
		}
	}
	return nil
}

// addTicket gives r a ticket for key, unless key is among those seen.
func (c *Coordinator[K]) addTicket(r *request[K], key K, index int, seen map[K]struct{}) (err error) {
	if !c.plainKeys {
		if key, err = c.cfg.canonical(key); err != nil {
			return err
		}
	}
	if seen != nil {
		if seen[key] = struct{}{}; len(seen) == len(r.tickets) {
			return nil
		}
	}
	permits := c.cfg.permits(key)
	if err = checkPermits(permits, r.own.Weight); err != nil {
		return err
	}
	t := &r.own
	if o := c.ownerOf(key); t.by&ownTicket != 0 && len(r.tickets) == 0 {
		t.key, t.owner = key, o
	} else {
		t = newTicket(o)
		t.by, t.key, t.call = r.own.by, key, r.own.call
		t.Request = r.own.Request
	}
	t.permits, t.index = permits, int32(index)
	if r.tickets == nil {
		r.tickets = r.one[:0]
	}
	r.tickets = append(r.tickets, t)
	return nil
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

func (t *ticket[K]) send(op op) { t.owner.mailbox.Send(message[K]{op, t}) }

func sendEach[K comparable](op op, tickets []*ticket[K]) {
	for _, t := range tickets {
		t.send(op)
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
