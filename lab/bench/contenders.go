package main

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/containerd/containerd/pkg/kmutex"
	"github.com/dapr/kit/concurrency/fifo"
	"github.com/moby/locker"
	"k8s.io/utils/keymutex"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/striped"
)

type (
	config      = keylock.Config[string]
	coordinator = keylock.Coordinator[string]
)

func simple(name string, open func() op) contender {
	return contender{name, func(context.Context, *sync.WaitGroup) op { return open() }}
}

func named(name string, c contender) contender { return contender{name, c.open} }

func keylockWith(cfg config, opts ...keylock.Option) contender {
	return simple("keylock", func() op {
		c := keylock.Must(keylock.New(cfg))
		return func(ctx context.Context, key string, fn work) error { return c.Do(ctx, key, fn, opts...) }
	})
}

func keylockHolding(lock func(context.Context, *coordinator, string) (keylock.Hold, error)) contender {
	return simple("keylock", func() op {
		c := new(coordinator)
		return func(ctx context.Context, key string, fn work) error {
			hold, err := lock(ctx, c, key)
			if err != nil {
				return err
			}
			defer hold.Release()
			return fn(ctx)
		}
	})
}

var (
	plainKeylock = keylockWith(config{})
	keylockLock  = keylockHolding(func(ctx context.Context, c *coordinator, key string) (keylock.Hold, error) { return c.Lock(ctx, key) })
	keylockTry   = keylockHolding(func(_ context.Context, c *coordinator, key string) (keylock.Hold, error) { return c.TryLock(key) })
)

var watchedKeylock = contender{"keylock", func(ctx context.Context, wg *sync.WaitGroup) op {
	c := new(coordinator)
	wg.Go(func() {
		for tick := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-tick {
			c.Snapshot(100)
		}
	})
	return func(ctx context.Context, key string, fn work) error { return c.Do(ctx, key, fn) }
}}

func stripedWith(opts ...keylock.Option) contender {
	return simple("striped", func() op {
		c := keylock.Must(striped.New(striped.Config[string]{}))
		return func(ctx context.Context, key string, fn work) error { return c.Do(ctx, key, fn, opts...) }
	})
}

var kmutexPeer = simple("kmutex", func() op {
	m := kmutex.New()
	return func(ctx context.Context, key string, fn work) error {
		if err := m.Lock(ctx, key); err != nil {
			return err
		}
		defer m.Unlock(key)
		return fn(ctx)
	}
})

var mobyPeer = simple("moby/locker", func() op {
	m := locker.New()
	return func(ctx context.Context, key string, fn work) error {
		m.Lock(key)
		defer func() { check(m.Unlock(key)) }()
		return fn(ctx)
	}
})

var keymutexPeer = simple("keymutex", func() op {
	m := keymutex.NewHashed(4096) // as many stripes as striped has
	return func(ctx context.Context, key string, fn work) error {
		m.LockKey(key)
		defer func() { check(m.UnlockKey(key)) }()
		return fn(ctx)
	}
})

var daprPeer = simple("dapr fifo", func() op {
	m := fifo.NewMap[string]()
	return func(ctx context.Context, key string, fn work) error {
		m.Lock(key)
		defer m.Unlock(key)
		return fn(ctx)
	}
})

// withDeadline is how a lock with only a ctx gets a timeout.
func withDeadline(c contender) contender {
	return contender{c.name, func(ctx context.Context, wg *sync.WaitGroup) op {
		do := c.open(ctx, wg)
		return func(ctx context.Context, key string, fn work) error {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			return do(ctx, key, fn)
		}
	}}
}

// keylockPair takes each key together with its partner.
func keylockPair(partner map[string]string) contender {
	return simple("keylock", func() op {
		c := new(coordinator)
		return func(ctx context.Context, key string, fn work) error {
			return c.DoAll(ctx, []string{key, partner[key]}, fn)
		}
	})
}

// sortedPair does the same on a lock that takes one key at a time.
func sortedPair(partner map[string]string, c contender) contender {
	return contender{c.name, func(ctx context.Context, wg *sync.WaitGroup) op {
		do := c.open(ctx, wg)
		return func(ctx context.Context, key string, fn work) error {
			keys := []string{key, partner[key]}
			slices.Sort(keys)
			return do(ctx, keys[0], func(ctx context.Context) error { return do(ctx, keys[1], fn) })
		}
	}}
}
