package cluster

// What a call says about its wait, on its caller's goroutine.

import (
	"context"
	"fmt"
	"time"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/cluster/store"
	"github.com/keylock/keylock/internal/shard"
)

// explainWithin is how long a failed call may spend on finding out who held its key.
const explainWithin = 100 * time.Millisecond

// giveUp returns the error of a call whose ctx has ended. It waits for the owner only
// if Explain or Observe needs to know how far the call had come.
func (k *call) giveUp(ctx context.Context) error {
	c, err := k.c, k.c.whileClosed(ctx.Err())
	if !c.cfg.Explain && c.cfg.Observe == nil || len(k.request.Claims) == 0 {
		c.post(k.end)
		return err
	}
	var trouble error
	c.ask(func(o *owner) {
		trouble = o.rules.Trouble()
		o.end(k)
	})
	cause := context.Cause(ctx)
	if cause == ctx.Err() { //nolint:errorlint // a cause that wraps it says more
		cause = trouble
	} else if trouble != nil {
		cause = fmt.Errorf("%w; %w", cause, trouble)
	}
	return k.explain(ctx, err, cause)
}

// whileClosed adds to err that the store grants nothing yet, if that is so.
func (c *Coordinator) whileClosed(err error) error {
	s := c.status.Load()
	if left := time.Until(s.ClosedUntil); left > 0 {
		return fmt.Errorf("%w: %w: it grants nothing for another %v, because %s", err, keylock.ErrUnavailable, left.Round(time.Millisecond), s.WhyClosed)
	}
	return err
}

// explain is for a call that is over.
func (k *call) explain(ctx context.Context, err, cause error) error {
	if !k.c.cfg.Explain {
		return err
	}
	r := &k.request
	e := keylock.WaitError{Err: err, Key: r.Claims[r.AtFault].Key, Waited: time.Since(r.Began)}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), explainWithin)
	defer cancel()
	// If the store does not answer, the error names nobody.
	line, _ := k.c.store().Inspect(ctx, store.Query{Key: r.Claims[r.AtFault].Key, Asker: r.ID(), Token: r.Token, Limit: shard.MaxNamed})
	e.NumHolders, e.NumWaiters, e.Holders, e.Waiters = line.NumHolders, line.NumWaiters, line.Holders, line.Waiters
	return keylock.NewWaitError(e, cause)
}

func (k *call) observe(ctx context.Context, err error) {
	observe, r := k.c.cfg.Observe, &k.request
	if observe == nil {
		return
	}
	waited := time.Since(r.Began)
	for i, claim := range r.Claims {
		info := keylock.WaitInfo[string]{Key: claim.Key, Request: r.Request.Request, Waited: waited, Err: err}
		if since := r.HeldSince[i]; !since.IsZero() {
			info.Waited, info.Err = since.Sub(r.Began), nil
		}
		observe(ctx, info)
	}
}
