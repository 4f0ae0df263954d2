package redis

// The recipes of docs/redis.md and docs/cluster.md, each with its test.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/redislock"
)

func TestSetUp(t *testing.T) {
	t.Parallel()
	address, account, ctx := newSite(t).Addr, "a", t.Context()
	var token int64
	withdraw := func(ctx context.Context) error { token, _ = keylock.Token(ctx, account); return nil }
	require.NoError(t, func() error {
		client := redis.NewClient(&redis.Options{Addr: address})
		defer client.Close()
		locks, err := redislock.New(client, redislock.Config{Prefix: "billing", TTL: 5 * time.Second})
		if err != nil {
			return err
		}
		defer locks.Close(ctx)
		return locks.Do(ctx, account, withdraw)
	}())
	assert.Positive(t, token)
}

// underBoth keeps out processes that know only redsync, and those that know only keylock.
func underBoth(ctx context.Context, locks keylock.Locker[string], old *redsync.Redsync, key string, fn func(context.Context) error) error {
	return locks.Do(ctx, key, func(ctx context.Context) error {
		mutex := old.NewMutex(key)
		if err := mutex.LockContext(ctx); err != nil {
			return err
		}
		defer func() { _, _ = mutex.UnlockContext(context.WithoutCancel(ctx)) }()
		return fn(ctx)
	})
}

func TestMovingFromRedsyncKeepsOneHolder(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, locks, others := redsync.New(goredis.NewPool(s.Admin)), s.quick(), s.quick()
	var inside atomic.Int32
	work := func(context.Context) error {
		defer inside.Add(-1)
		n := inside.Add(1)
		if time.Sleep(time.Millisecond); n != 1 {
			return fmt.Errorf("%d holders", n)
		}
		return nil
	}
	releases := []func() error{
		func() error {
			mutex := old.NewMutex("k", redsync.WithRetryDelay(time.Millisecond), redsync.WithTries(30_000))
			err := errors.Join(mutex.Lock(), work(t.Context()))
			_, _ = mutex.Unlock()
			time.Sleep(5 * time.Millisecond) // redsync is not fair
			return err
		},
		func() error { return underBoth(t.Context(), locks, old, "k", work) },
		func() error { return others.Do(t.Context(), "k", work) },
	}
	for rollout := range 2 {
		var replicas sync.WaitGroup
		for _, call := range releases[rollout : rollout+2] {
			replicas.Go(func() {
				for range 20 {
					assert.NoError(t, call())
				}
			})
		}
		replicas.Wait()
	}
}
