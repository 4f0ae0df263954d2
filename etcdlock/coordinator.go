package etcdlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keylock/keylock"
)

// A Coordinator grants keys in the order in which etcd commits the requests of all
// processes. Its options and errors are keylock's. Make one with [New], share it
// between goroutines, and [Coordinator.Close] it.
//
// A key is any string. A request has at most 1,024 distinct keys, and at most
// 64 KiB of keys and label together; past that it is keylock.ErrInvalid.
type Coordinator struct{ o *owner }

var _ keylock.Doer[string] = (*Coordinator)(nil)

// New checks cfg and returns a coordinator. The first call that needs etcd connects.
func New(client *clientv3.Client, cfg Config) (*Coordinator, error) {
	if client == nil {
		return nil, invalid("client is nil")
	}
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	return &Coordinator{newOwner(client, cfg)}, nil
}

// Do waits for key and runs fn, as keylock's Do does. fn's context carries the
// [Token], and ends with cause [ErrLost] if the hold is lost. Do then returns an
// error that matches ErrLost, joined with fn's own.
//
// NoWait and Timeout are judged only once the request is seen in etcd, so a free key
// is granted whatever the timeout. With no answer within the longer of the timeout
// and TTL/5 they give [ErrUnavailable]. Without them, Do waits for etcd until ctx ends.
func (c *Coordinator) Do(ctx context.Context, key string, fn func(context.Context) error, opts ...keylock.Option) error {
	return c.do(ctx, wish{keys: []string{key}, opts: opts}, fn)
}

// DoAll is [Coordinator.Do] for several keys, which join their lines at one
// instant and share one token. As in keylock, two such calls cannot deadlock.
func (c *Coordinator) DoAll(ctx context.Context, keys []string, fn func(context.Context) error, opts ...keylock.Option) error {
	return c.do(ctx, wish{keys: keys, opts: opts, several: true}, fn)
}

// Lock waits for key and returns a [Hold], which the caller must release. ctx
// bounds the wait only: watch [Hold.Context] for the loss of the hold.
func (c *Coordinator) Lock(ctx context.Context, key string, opts ...keylock.Option) (Hold, error) {
	return c.take(ctx, wish{keys: []string{key}, opts: opts, detached: true})
}

// LockAll takes keys as [Coordinator.DoAll] does, and returns one [Hold] for them all.
func (c *Coordinator) LockAll(ctx context.Context, keys []string, opts ...keylock.Option) (Hold, error) {
	return c.take(ctx, wish{keys: keys, opts: opts, several: true, detached: true})
}

// TryLock is [Coordinator.Lock] with keylock.NoWait. keylock.ErrBusy means that a
// record was ahead, possibly one that is being withdrawn.
func (c *Coordinator) TryLock(ctx context.Context, key string, opts ...keylock.Option) (Hold, error) {
	return c.Lock(ctx, key, append([]keylock.Option{keylock.NoWait()}, opts...)...)
}

func (c *Coordinator) do(ctx context.Context, w wish, fn func(context.Context) error) error {
	if fn == nil {
		return invalid("fn is nil")
	}
	hold, err := c.take(ctx, w)
	if err != nil {
		return err
	}
	defer hold.Release()
	err = fn(hold.Context())
	if why := hold.r.lease.whyLost(); why != nil {
		hold.r.cancel(ErrLost)
		return errors.Join(fmt.Errorf("%w: %w", ErrLost, why), err)
	}
	return err
}

func (c *Coordinator) take(ctx context.Context, w wish) (Hold, error) {
	r, err := c.o.newRequest(ctx, w)
	if err != nil {
		return Hold{}, err
	}
	c.o.post(func() { c.o.admit(r) })
	select {
	case err = <-r.answer:
		if err == nil {
			err = unavailable(r.lease.whyLost())
		}
	case <-ctx.Done():
	}
	if err := cmp.Or(ctx.Err(), err); err != nil {
		Hold{r}.Release()
		return Hold{}, err
	}
	if r.lease != nil {
		stop := context.AfterFunc(r.lease.ctx, func() { r.cancel(ErrLost) })
		context.AfterFunc(r.ctx, func() { stop() })
	}
	return Hold{r}, nil
}

// unavailable is the error of a waiter whose lease was lost, or nil if it was not.
func unavailable(whyLost error) error {
	if whyLost == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, whyLost)
}

// Close fails waiters and later requests with keylock.ErrClosed, waits for this
// process's holders and pending releases, and gives up the lease. So it must not be
// called from inside a callback with a ctx that never ends.
//
// If ctx ends first, the remaining holds end with [ErrLost], the lease is left to
// expire, and it returns ctx.Err(). Either way it leaves no goroutine, and leaves
// the client open. It may be called twice.
func (c *Coordinator) Close(ctx context.Context) error {
	if ctx == nil {
		return invalid("ctx is nil")
	}
	o := c.o
	defer o.helpers.Wait()
	o.ask(o.close)
	select {
	case <-o.ctx.Done():
	case <-ctx.Done():
	}
	if o.ctx.Err() != nil {
		return nil
	}
	o.ask(o.abort)
	return ctx.Err()
}
