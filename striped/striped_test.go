package striped_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/internal/doertest"
	"github.com/keylock/keylock/striped"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func nothing(context.Context) error { return nil }

func TestDoer(t *testing.T) {
	doertest.Run(t, synctest.Test, func(*testing.T) doertest.Subject {
		// So many stripes that the table's keys do not meet.
		return keylock.Must(striped.New(striped.Config[string]{Stripes: math.MaxInt}))
	})
}

func TestStripesBoundConcurrency(t *testing.T) {
	for stripes, want := range map[int]int{1: 1, 8: 8, 0: 4096} {
		c := keylock.Must(striped.New(striped.Config[int]{Stripes: stripes}))
		keys := make([]int, 40*want)
		for i := range keys {
			keys[i] = i
		}
		hold, err := c.LockAll(t.Context(), keys, keylock.NoWait())
		require.NoError(t, err)
		assert.Equal(t, want, c.Stats().Keys)
		assert.True(t, c.IsInUse(-1), "an unrelated key shares a stripe")
		hold.Release()
		assert.False(t, c.IsInUse(0))
	}
}

func TestConfigApplies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := keylock.Must(striped.New(striped.Config[string]{MaxWaiters: 1, Normalize: strings.ToLower}))
		defer keylock.Must(c.TryLock("Key")).Release()
		waiter := make(chan error)
		go func() { waiter <- c.Do(t.Context(), "KEY", nothing) }()
		synctest.Wait()
		require.ErrorIs(t, c.Do(t.Context(), "key", nothing), keylock.ErrQueueFull)
		c.Close()
		require.ErrorIs(t, <-waiter, keylock.ErrClosed)
	})
}

func TestNoOptionIsIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := keylock.Must(striped.New(striped.Config[string]{}))
		defer keylock.Must(c.TryLock("k", keylock.Shared())).Release()
		for name, take := range doertest.Takers(c) {
			require.NoError(t, take(t.Context(), "k", nothing, keylock.Shared(), keylock.Label("reader")), name)
			require.ErrorIs(t, take(t.Context(), "k", nothing, keylock.Exclusive(), keylock.NoWait()), keylock.ErrBusy, name)
			require.ErrorIs(t, take(t.Context(), "k", nothing, keylock.Weight(2)), keylock.ErrInvalid, name)
			want := keylock.ErrTimeout
			if name == "TryLock" {
				want = keylock.ErrInvalid
			}
			require.ErrorIs(t, take(t.Context(), "k", nothing, keylock.Timeout(time.Second)), want, name)
		}
	})
}

func TestBadInputIsInvalid(t *testing.T) {
	for _, cfg := range []striped.Config[any]{{Stripes: -1}, {MaxWaiters: -1}} {
		_, err := striped.New(cfg)
		require.ErrorIs(t, err, keylock.ErrInvalid)
	}
	c := keylock.Must(striped.New(striped.Config[any]{}))
	for _, key := range []any{math.NaN(), []int{1}} {
		_, lockErr := c.Lock(t.Context(), key)
		_, tryErr := c.TryLock(key)
		_, allErr := c.LockAll(t.Context(), []any{1, key})
		for _, err := range []error{lockErr, tryErr, allErr, c.Do(t.Context(), key, nothing), c.DoAll(t.Context(), []any{key}, nothing)} {
			require.ErrorIs(t, err, keylock.ErrInvalid)
		}
		require.ErrorContains(t, allErr, "keys[1]")
		assert.False(t, c.IsInUse(key))
	}
	assert.Zero(t, c.Stats().Granted)
}

func Example() {
	files := keylock.Must(striped.New(striped.Config[string]{Stripes: 64}))

	// The two names may share a stripe, so take them together, never one inside the other.
	err := files.DoAll(context.Background(), []string{"old.txt", "new.txt"}, func(context.Context) error {
		fmt.Println("renaming")
		return nil
	})
	fmt.Println(err)
	// Output:
	// renaming
	// <nil>
}
