package keylock

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/keylock/keylock/internal/mailbox"
)

// DoAll is [Coordinator.Do] for several keys: fn runs while all are held.
//
// It joins every key's line without waiting for any, and any two calls for
// several keys stand in the same order in every line they share. So they cannot
// deadlock each other, whatever the order of their keys, and later calls do not
// pass them. They can deadlock against nested calls on the same keys, even sorted
// ones, so do not mix the two.
//
// Keys whose turn has come stay held while the rest are awaited. A failure gives
// all back, and its error names the index of the key at fault. Duplicates count
// once, an empty list runs fn after the usual checks, and opts apply to every key.
// The slice is neither changed nor kept.
func (c *Coordinator[K]) DoAll(ctx context.Context, keys []K, fn func(context.Context) error, opts ...Option) error {
	if fn == nil {
		return errNilFn
	}
	ctx, hold, err := c.takeAll(ctx, keys, opts)
	if err != nil {
		return err
	}
	defer hold.Release()
	return fn(ctx)
}

// LockAll takes keys as [Coordinator.DoAll] does, and returns one [Hold] for them all.
func (c *Coordinator[K]) LockAll(ctx context.Context, keys []K, opts ...Option) (Hold, error) {
	_, hold, err := c.takeAll(ctx, keys, opts)
	return hold, err
}

func (c *Coordinator[K]) takeAll(ctx context.Context, keys []K, opts []Option) (context.Context, Hold, error) {
	calls, err := c.prepareAll(ctx, keys, opts)
	if err != nil {
		return nil, Hold{}, err
	}
	defer func() {
		for _, call := range calls {
			call.recycle()
		}
	}()
	if c.cfg.DetectDeadlocks {
		ctx = joinWatched(ctx, calls...)
	} else {
		c.forwarder.forward(calls)
	}
	if !awaitAll(ctx, calls) || ctx.Err() != nil {
		giveBack(calls...)
		if err := ctx.Err(); err != nil {
			return nil, Hold{}, err
		}
		worst := slices.MinFunc(calls, func(a, b *call[K]) int { return cmp.Compare(a.verdict, b.verdict) })
		return nil, Hold{}, atIndex(worst.index, worst.err())
	}
	holds := make(places[K], len(calls))
	for i, call := range calls {
		holds[i] = call.place
	}
	return ctx, Hold{of: &holds}, nil
}

// prepareAll is prepare for several keys. It returns one call for each distinct key.
func (c *Coordinator[K]) prepareAll(ctx context.Context, keys []K, opts []Option) ([]*call[K], error) {
	req, err := NewRequest(opts...)
	if err != nil {
		return nil, err
	}
	calls := make([]*call[K], 0, len(keys))
	seen := make(map[K]struct{}, len(keys))
	for i, key := range keys {
		key, err := c.cfg.canonical(key)
		if err != nil {
			return nil, atIndex(i, err)
		}
		if _, dup := seen[key]; dup {
			continue
		}
		seen[key] = struct{}{}
		permits := c.cfg.permits(key)
		if err := checkPermits(permits, req.Weight); err != nil {
			return nil, atIndex(i, err)
		}
		call := c.ownerOf(key).newCall()
		call.key, call.req, call.permits = key, req, permits
		call.index, call.wantsReceipt = i, true
		calls = append(calls, call)
	}
	c.allOwners() // an empty list has not set them up
	return calls, c.admit(ctx)
}

// awaitAll reports whether every call was granted. It reads all receipts first, so
// that a refusal is seen at once. After that it may wait for one key at a time,
// because whatever fails a waiter (ctx, timeout, Close, a deadlock) fails them all.
func awaitAll[K comparable](ctx context.Context, calls []*call[K]) bool {
	refused := false
	for _, call := range calls {
		call.awaitReceipt()
		refused = refused || call.verdict < granted
	}
	if refused {
		return false
	}
	for _, call := range calls {
		if call.verdict == waiting {
			call.await(ctx.Done())
		}
		if call.verdict != granted {
			return false
		}
	}
	return true
}

func atIndex(i int, err error) error { return fmt.Errorf("%w (keys[%d])", err, i) }

type places[K comparable] []place[K]

func (ps *places[K]) release(uint64) {
	for _, p := range *ps {
		p.release()
	}
}

// A forwarder sends the calls for several keys to their owners, one list after
// another. That gives any two lists the same order at every owner. It holds no
// state, and like an owner it runs only while it has work.
type forwarder[K comparable] struct {
	mailbox mailbox.Mailbox[[]*call[K]]
}

const forwarderMailboxSize = 64

func newForwarder[K comparable]() *forwarder[K] {
	f := new(forwarder[K])
	f.mailbox.Init(forwarderMailboxSize, f.run)
	return f
}

func (f *forwarder[K]) forward(calls []*call[K]) { f.mailbox.Send(calls) }

func (f *forwarder[K]) run() {
	for {
		for _, call := range f.mailbox.Receive() {
			call.send()
		}
		if f.mailbox.Settle(1) {
			return
		}
	}
}
