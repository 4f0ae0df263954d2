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
	setUp      sync.Once
	plainKeys  bool // canonical would return every key as it is
	takesNotes bool // every ticket carries notes
	seed       maphash.Seed
	owners     []*owner[K]
	forwarder  *forwarder[K]
	life       *life
	calls      sync.Pool // of *call[K]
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

var background = context.Background() // a variable, so that TryLock can be inlined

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
	k, err := c.join(ctx, []K{key}, opts, byDo)
	if err != nil {
		return err
	}
	for k.ungranted > 0 && k.take(k.next(k.ended(ctx))) { // k.wait
	}
	return k.run(ctx, fn)
}

// DoValue is Do for an fn that has a result. It returns what fn returned, or the
// zero T with the reason that fn did not run.
func DoValue[K comparable, T any](ctx context.Context, d Doer[K], key K, fn func(context.Context) (T, error), opts ...Option) (T, error) {
	var value T
	switch {
	case d == nil:
		return value, errNilDoer
	case fn == nil:
		return value, errNilFn
	}
	err := d.Do(ctx, key, func(ctx context.Context) (err error) {
		value, err = fn(ctx)
		return err
	}, opts...)
	return value, err
}

// Lock waits for key and returns a [Hold], which the caller must release. ctx
// bounds the wait only. On an error the Hold is zero and nothing is held.
func (c *Coordinator[K]) Lock(ctx context.Context, key K, opts ...Option) (Hold, error) {
	return c.lock(ctx, []K{key}, opts, byLock)
}

// TryLock is [Coordinator.Lock] with [NoWait]: it takes key if that needs no
// wait, and otherwise returns [ErrBusy]. It passes no waiter, unless by [Priority].
func (c *Coordinator[K]) TryLock(key K, opts ...Option) (Hold, error) {
	return c.lock(background, []K{key}, opts, byTryLock)
}

func (c *Coordinator[K]) lock(ctx context.Context, keys []K, opts []Option, by method) (Hold, error) {
	k, err := c.join(ctx, keys, opts, by)
	if err != nil {
		return Hold{}, err
	}
	for k.ungranted > 0 && k.take(k.next(k.ended(ctx))) { // k.wait
	}
	return k.finish(ctx)
}

// DoAll is [Coordinator.Do] for several keys: fn runs while all are held.
//
// It joins every key's line without waiting for any, and any two calls for
// several keys stand in the same order in every line they share. So they cannot
// deadlock each other, whatever the order of their keys, and later calls do not
// pass them. To keep that order they enter one at a time, so a huge one delays the
// others. They can deadlock against nested calls on the same keys, even sorted
// ones, so do not mix the two.
//
// Keys whose turn has come stay held while the rest are awaited. A failure gives
// all back. Its error names the index of the key at fault, unless it is the
// context's. Duplicates count once, an empty list runs fn after the usual checks,
// and opts apply to every key. The slice is neither changed nor kept.
func (c *Coordinator[K]) DoAll(ctx context.Context, keys []K, fn func(context.Context) error, opts ...Option) error {
	if fn == nil {
		return errNilFn
	}
	k, err := c.join(ctx, keys, opts, byDoAll)
	if err != nil {
		return err
	}
	k.wait(ctx)
	return k.run(ctx, fn)
}

// LockAll takes keys as [Coordinator.DoAll] does, and returns one [Hold] for them all.
func (c *Coordinator[K]) LockAll(ctx context.Context, keys []K, opts ...Option) (Hold, error) {
	return c.lock(ctx, keys, opts, byLockAll)
}

// Refresh asks [Config.PermitsFor] again, on the caller's goroutine, for every key
// that has waiters, and applies the answers as a request would. Call it after
// raising a limit. An answer below 1 changes nothing.
func (c *Coordinator[K]) Refresh() {
	if c.cfg.PermitsFor == nil {
		return
	}
	c.start()
	for _, o := range c.owners {
		var keys []K
		c.ask(o, func(s *shard[K]) { keys = s.contendedKeys() })
		for _, key := range keys {
			// One at a time, so that no answer grows stale while others are asked for.
			if permits := c.cfg.PermitsFor(key); permits > 0 {
				c.ask(o, func(s *shard[K]) { s.refresh(key, permits) })
			}
		}
	}
}

// start makes the owners at first use.
func (c *Coordinator[K]) start() { c.setUp.Do(c.makeOwners) }

func (c *Coordinator[K]) makeOwners() {
	c.plainKeys = c.cfg.Normalize == nil && !keycheck.CanFail[K]()
	c.takesNotes = c.cfg.DetectDeadlocks || c.cfg.Explain || c.cfg.Observe != nil
	c.seed = maphash.MakeSeed()
	c.life = &life{epoch: time.Now()}
	c.forwarder = newForwarder[K]()
	c.owners = make([]*owner[K], c.cfg.owners())
	for i := range c.owners {
		c.owners[i] = newOwner[K](c.life, c.cfg.MaxWaiters, c.cfg.idleShare(i, len(c.owners)))
	}
}

// ownerOf needs start to have been called.
func (c *Coordinator[K]) ownerOf(key K) *owner[K] {
	if len(c.owners) == 1 {
		return c.owners[0]
	}
	i, _ := bits.Mul64(maphash.Comparable(c.seed, key), uint64(len(c.owners))) // cheaper than %
	return c.owners[i]
}
