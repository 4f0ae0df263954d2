package etcdlock

import (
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
	} else if client.KV == nil || client.Watcher == nil || client.Lease == nil {
		return nil, invalid("client lacks its KV, Watcher or Lease")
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
	if why := hold.c.whyLost(); why != nil {
		hold.c.cancel(ErrLost)
		return errors.Join(fmt.Errorf("%w: %w", ErrLost, why), err)
	}
	return err
}

func (c *Coordinator) take(ctx context.Context, w wish) (Hold, error) {
	call, err := c.o.newCall(ctx, w)
	if err != nil {
		return Hold{}, err
	}
	kept := false // nor is it if Observe panics
	defer func() {
		if !kept {
			Hold{call}.Release()
		}
	}()
	err = call.wait(ctx)
	call.observe(ctx, err)
	if kept = err == nil; !kept {
		return Hold{}, err
	}
	return Hold{call}, nil
}

// Close fails waiters and later requests with keylock.ErrClosed, waits for this
// process's holders, and gives up the lease, which hands its keys over. So it must not
// be called from inside a callback with a ctx that never ends. It waits for an etcd that
// does not answer only until the lease would have run out.
//
// If ctx ends first, the remaining holds end with [ErrLost], the lease is left to
// expire, and it returns ctx.Err(). With no hold left it first spends up to a second
// on handing over, so the ctx that a signal has just ended will do.
//
// It leaves the client open, and no goroutine but one for each watch that etcd has yet
// to answer, which goes when etcd does so or the client is closed. It may be called twice.
func (c *Coordinator) Close(ctx context.Context) error {
	if ctx == nil {
		return invalid("ctx is nil")
	}
	o := c.o
	var again, cutShort bool
	o.ask(func() {
		again, _ = o.rules.Closed()
		o.rules.Close()
	})
	select {
	case <-o.ctx.Done():
	case <-ctx.Done():
		o.post(o.rules.Hurry)
		<-o.ctx.Done()
	}
	o.helpers.Wait()
	if again {
		return nil
	}
	o.awaitWatches()
	if o.ask(func() { _, cutShort = o.rules.Closed() }); cutShort {
		return ctx.Err()
	}
	return nil
}
