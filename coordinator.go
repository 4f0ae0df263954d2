package keylock

import (
	"context"
	"hash/maphash"
	"math/bits"
	"sync"
	"time"

	"github.com/keylock/keylock/internal/keycheck"
)

// A Coordinator grants keys in arrival order. The zero Coordinator is ready to
// use, with the zero [Config]. It is safe for concurrent use and must not be copied.
type Coordinator[K comparable] struct {
	cfg       Config[K]
	permanent bool // Default's, which cannot be closed

	// The rest is made at first use, so that an unused coordinator is small and
	// its channels and clock belong to the synctest bubble that uses it.
	setUp     sync.Once
	plainKeys bool // canonical would return every key as it is
	seed      maphash.Seed
	owners    []*owner[K]
	forwarder *forwarder[K]
	life      *life
}

// Doer is what the in-process, striped and etcd coordinators have in common.
type Doer[K comparable] interface {
	Do(ctx context.Context, key K, fn func(context.Context) error, opts ...Option) error
	DoAll(ctx context.Context, keys []K, fn func(context.Context) error, opts ...Option) error
}

// New returns a coordinator, or [ErrInvalid] if cfg is wrong. It starts no goroutine.
func New[K comparable](cfg Config[K]) (*Coordinator[K], error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	return &Coordinator[K]{cfg: cfg}, nil
}

// Must returns v, or panics if err is not nil. It is for package-level variables.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var processWide = Coordinator[string]{permanent: true}

// Default returns the process-wide coordinator. Every package that uses it
// shares its keys, so prefix yours. Close and Shutdown do nothing to it.
func Default() *Coordinator[string] { return &processWide }

// Do waits for key, runs fn on the caller's goroutine, and releases the key when
// fn returns, panics or calls runtime.Goexit. fn gets ctx or a context derived
// from it. If the key is not granted, fn does not run.
//
// A ctx that is done gives ctx.Err(), even on a free key. fn's error is returned
// as it is, so it can match one of this package's: to tell them apart, use
// [Coordinator.Lock].
func (c *Coordinator[K]) Do(ctx context.Context, key K, fn func(context.Context) error, opts ...Option) error {
	if fn == nil {
		return errNilFn
	}
	call, err := c.prepare(ctx, key, opts, false)
	if err != nil {
		return err
	}
	if c.cfg.DetectDeadlocks {
		ctx = joinWatched(ctx, call)
	} else {
		call.submit()
	}
	// This is call.finish written out, so that the waits are inlined here: after a
	// goroutine switch, each frame to return through costs a few percent.
	if call.awaitReceipt(); call.verdict == waiting {
		call.await(ctx.Done())
	}
	if call.verdict != granted || ctx.Err() != nil {
		return call.abandon(ctx)
	}
	hold := call.place
	call.recycle()
	defer hold.release()
	return fn(ctx)
}

// Lock waits for key and returns a [Hold], which the caller must release. ctx
// bounds the wait only. On an error the Hold is zero and nothing is held.
func (c *Coordinator[K]) Lock(ctx context.Context, key K, opts ...Option) (Hold, error) {
	return c.lock(ctx, key, opts, false)
}

// TryLock is [Coordinator.Lock] with [NoWait]: it takes key if that needs no
// wait, and otherwise returns [ErrBusy]. It never passes a waiter.
func (c *Coordinator[K]) TryLock(key K, opts ...Option) (Hold, error) {
	return c.lock(context.Background(), key, opts, true)
}

func (c *Coordinator[K]) lock(ctx context.Context, key K, opts []Option, noWait bool) (Hold, error) {
	call, err := c.prepare(ctx, key, opts, noWait)
	if err != nil {
		return Hold{}, err
	}
	if c.cfg.DetectDeadlocks {
		joinWatched(ctx, call)
	} else {
		call.submit()
	}
	call.awaitReceipt()
	hold, err := call.finish(ctx)
	if err != nil {
		return Hold{}, err
	}
	hold.ticket.unlockable.Store(true)
	return hold.public(), nil
}

// prepare makes every check that needs no owner, and returns a call ready to send.
func (c *Coordinator[K]) prepare(ctx context.Context, key K, opts []Option, noWait bool) (_ *call[K], err error) {
	c.setUp.Do(c.makeOwners)
	if !c.plainKeys {
		if key, err = c.cfg.canonical(key); err != nil {
			return nil, err
		}
	}
	req := Request{Weight: 1, NoWait: noWait}
	if len(opts) > 0 {
		if err = req.fold(opts); err != nil {
			return nil, err
		}
	}
	permits := c.cfg.permits(key)
	if err = checkPermits(permits, req.Weight); err != nil {
		return nil, err
	}
	if err = c.admit(ctx); err != nil {
		return nil, err
	}
	call := c.ownerOf(key).newCall()
	call.key, call.req, call.permits = key, req, permits
	return call, nil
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

func (c *Coordinator[K]) ownerOf(key K) *owner[K] {
	c.setUp.Do(c.makeOwners)
	if len(c.owners) == 1 {
		return c.owners[0]
	}
	i, _ := bits.Mul64(maphash.Comparable(c.seed, key), uint64(len(c.owners))) // cheaper than %
	return c.owners[i]
}

func (c *Coordinator[K]) allOwners() []*owner[K] {
	c.setUp.Do(c.makeOwners)
	return c.owners
}

func (c *Coordinator[K]) makeOwners() {
	c.plainKeys = c.cfg.Normalize == nil && !keycheck.CanFail[K]()
	c.seed = maphash.MakeSeed()
	c.life = &life{epoch: time.Now()}
	c.forwarder = newForwarder[K]()
	c.owners = make([]*owner[K], c.cfg.owners())
	calls := new(sync.Pool)
	for i := range c.owners {
		c.owners[i] = newOwner[K](c.life, calls, c.cfg.MaxWaiters, c.cfg.idleShare(i, len(c.owners)))
	}
}
