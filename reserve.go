package keylock

import (
	"cmp"
	"context"

	"github.com/keylock/keylock/internal/shard"
)

// A Ticket is a place in a key's line, made by [Coordinator.Reserve]. It may be
// copied and passed to another goroutine, and must end in one call of Wait, Do or
// Cancel. Wait or Do on a ticket that has ended, or on the zero Ticket, is [ErrInvalid].
type Ticket struct {
	of  reservation
	use uint64
}

type reservation interface {
	// claim reports true to exactly one caller, which must then redeem or cancel.
	claim(use uint64) bool
	redeem(ctx context.Context) (context.Context, Hold, error)
	cancel()
}

// Reserve takes a place in key's line and returns without waiting for the key, so
// that one goroutine can fix the order of work that many will run. It returns
// [ErrBusy], [ErrQueueFull] and whatever else is known at once. For a stream of
// work, a [Group] does this with no goroutine for each piece.
//
// A [Timeout] runs from Reserve until the ticket's turn. From then on the ticket
// holds the key until it is used or cancelled. A ticket that fails gives its place
// up, and later ones run.
func (c *Coordinator[K]) Reserve(key K, opts ...Option) (Ticket, error) {
	ctx := context.Background()
	k, err := c.router.join(ctx, []K{key}, opts, byReserve)
	for err == nil {
		if k.note(<-k.answers); !k.refused || !k.isStale() {
			break
		}
		err = k.rejoin(ctx)
	}
	if err != nil {
		return Ticket{}, err
	}
	refused := k.refused
	if len(k.answers) > 0 { // the detector's verdict follows the receipt
		v := <-k.answers
		k.note(v)
		refused = v == shard.Deadlocked
	}
	if refused {
		return Ticket{}, k.wait(ctx)
	}
	return Ticket{k, k.uses.Load()}, nil
}

// Wait waits for the ticket's turn and returns its [Hold]. On an error the ticket
// has given its place up. After [Coordinator.Close] it gives [ErrClosed], and frees
// a grant that was never used.
func (t Ticket) Wait(ctx context.Context) (Hold, error) {
	_, hold, err := t.wait(ctx)
	return hold, err
}

// Do waits for the ticket's turn and runs fn, as [Coordinator.Do] does.
func (t Ticket) Do(ctx context.Context, fn func(context.Context) error) error {
	if fn == nil {
		t.Cancel()
		return errNilFn
	}
	ctx, hold, err := t.wait(ctx)
	if err != nil {
		return err
	}
	defer hold.Release()
	return fn(ctx)
}

// Cancel gives up the ticket's place, or its key if its turn has come. It is safe
// from any goroutine, and does nothing once Wait, Do or Cancel has begun.
func (t Ticket) Cancel() {
	if t.of != nil && t.of.claim(t.use) {
		t.of.cancel()
	}
}

func (t Ticket) wait(ctx context.Context) (context.Context, Hold, error) {
	switch {
	case t.of == nil:
		return nil, Hold{}, errZeroTicket
	case !t.of.claim(t.use):
		return nil, Hold{}, errUsedTicket
	case ctx == nil:
		t.of.cancel()
		return nil, Hold{}, errNilCtx
	}
	return t.of.redeem(ctx)
}

func (k *call[K]) claim(use uint64) bool { return k.uses.CompareAndSwap(use, use+1) }

func (k *call[K]) redeem(ctx context.Context) (context.Context, Hold, error) {
	r := k.router
	if r.life.isClosed() {
		k.leave()
		return nil, Hold{}, k.fail(ctx, cmp.Or(ctx.Err(), ErrClosed))
	}
	if r.cfg.DetectDeadlocks && ctx.Err() == nil {
		r.detect(ctx, k.tickets, false) // only now is it known which callback waits
	}
	if err := k.wait(ctx); err != nil {
		return nil, Hold{}, err
	}
	inner := r.callbackContext(ctx, k.tickets) // first, as finish recycles k
	return inner, k.finish(ctx), nil
}

func (k *call[K]) cancel() {
	k.leave()
	_ = k.fail(context.Background(), context.Canceled)
}
