// Package striped hashes keys onto a fixed number of keylock lines, so that memory
// and concurrency have a bound whatever the keys.
//
// The price is that unrelated keys can wait for each other, and that nested calls
// can deadlock even on different keys. [Coordinator.DoAll] is the safe way to hold
// several. Options, errors and holds are keylock's; each stripe has one permit.
package striped

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/internal/keycheck"
)

const defaultStripes = 4096

// Config sets up a [Coordinator].
type Config[K comparable] struct {
	Stripes    int       // 0 means 4096 at present
	MaxWaiters int       // per stripe; 0 means no limit
	Normalize  func(K) K // keys with equal results are one key
}

// A Coordinator grants stripes in arrival order. It keeps no key. Make one with [New].
type Coordinator[K comparable] struct {
	lines     *keylock.Coordinator[uint64]
	stripes   uint64
	seed      maphash.Seed
	normalize func(K) K
}

// New returns a coordinator, or keylock.ErrInvalid if cfg is wrong.
func New[K comparable](cfg Config[K]) (*Coordinator[K], error) {
	if cfg.Stripes < 0 {
		return nil, fmt.Errorf("%w: Config.Stripes is %d, want 0 or more", keylock.ErrInvalid, cfg.Stripes)
	}
	stripes := cmp.Or(cfg.Stripes, defaultStripes)
	lines, err := keylock.New(keylock.Config[uint64]{MaxWaiters: cfg.MaxWaiters})
	if err != nil {
		return nil, err
	}
	return &Coordinator[K]{lines, uint64(stripes), maphash.MakeSeed(), cfg.Normalize}, nil
}

// Do is [keylock.Coordinator.Do] on key's stripe.
func (c *Coordinator[K]) Do(ctx context.Context, key K, fn func(context.Context) error, opts ...keylock.Option) error {
	stripe, err := c.stripeOf(key)
	if err != nil {
		return err
	}
	return c.lines.Do(ctx, stripe, fn, opts...)
}

// DoAll is [keylock.Coordinator.DoAll] on the stripes of keys. Keys that share a
// stripe take it once.
func (c *Coordinator[K]) DoAll(ctx context.Context, keys []K, fn func(context.Context) error, opts ...keylock.Option) error {
	stripes, err := c.stripesOf(keys)
	if err != nil {
		return err
	}
	return c.lines.DoAll(ctx, stripes, fn, opts...)
}

// Lock is [keylock.Coordinator.Lock] on key's stripe.
func (c *Coordinator[K]) Lock(ctx context.Context, key K, opts ...keylock.Option) (keylock.Hold, error) {
	stripe, err := c.stripeOf(key)
	if err != nil {
		return keylock.Hold{}, err
	}
	return c.lines.Lock(ctx, stripe, opts...)
}

// LockAll is [keylock.Coordinator.LockAll] on the stripes of keys.
func (c *Coordinator[K]) LockAll(ctx context.Context, keys []K, opts ...keylock.Option) (keylock.Hold, error) {
	stripes, err := c.stripesOf(keys)
	if err != nil {
		return keylock.Hold{}, err
	}
	return c.lines.LockAll(ctx, stripes, opts...)
}

// TryLock is [keylock.Coordinator.TryLock] on key's stripe.
func (c *Coordinator[K]) TryLock(key K, opts ...keylock.Option) (keylock.Hold, error) {
	stripe, err := c.stripeOf(key)
	if err != nil {
		return keylock.Hold{}, err
	}
	return c.lines.TryLock(stripe, opts...)
}

// IsInUse reports whether key's stripe is held or awaited, for this key or another.
func (c *Coordinator[K]) IsInUse(key K) bool {
	stripe, err := c.stripeOf(key)
	return err == nil && c.lines.IsInUse(stripe)
}

// Stats is [keylock.Coordinator.Stats], with stripes counted as keys.
func (c *Coordinator[K]) Stats() keylock.Stats { return c.lines.Stats() }

// Close is [keylock.Coordinator.Close].
func (c *Coordinator[K]) Close() { c.lines.Close() }

func (c *Coordinator[K]) stripeOf(key K) (uint64, error) {
	if c.normalize != nil {
		key = c.normalize(key)
	}
	if err := keycheck.Check(key); err != nil {
		return 0, fmt.Errorf("%w: %w", keylock.ErrInvalid, err)
	}
	return maphash.Comparable(c.seed, key) % c.stripes, nil
}

// stripesOf keeps duplicates, so that an index in an error is an index into keys.
func (c *Coordinator[K]) stripesOf(keys []K) ([]uint64, error) {
	stripes := make([]uint64, len(keys))
	for i, key := range keys {
		var err error
		if stripes[i], err = c.stripeOf(key); err != nil {
			return nil, fmt.Errorf("%w (keys[%d])", err, i)
		}
	}
	return stripes, nil
}
