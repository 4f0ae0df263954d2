package keylock_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

func TestSeveralKeysAreNotPassed(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		a, b := mustLock(t, c, "a"), mustLock(t, c, "b")
		all := startLockAll(t, c, []string{"a", "b", "c"})
		laterA, laterC := startLock(t, c, "a"), startLock(t, c, "c")
		a.Release()
		laterA.waits()
		laterC.waits()
		all.waits()
		b.Release()
		hold := all.granted()
		hold.Release()
		defer laterA.granted().Release()
		defer laterC.granted().Release()
		hold.Release()
		assert.Equal(t, 2, c.Count())
	})
}

func TestSeveralKeysNameTheOneAtFault(t *testing.T) {
	for _, detect := range []bool{false, true} {
		cfg := config{MaxWaiters: 1, DetectDeadlocks: detect, PermitsFor: func(key string) int { return min(1, len(key)) }}
		inBubble(t, cfg, func(t *testing.T, c *coordinator) {
			defer mustLock(t, c, "busy").Release()
			defer mustLock(t, c, "full").Release()
			defer mustReserve(t, c, "full").Cancel()
			for _, tc := range []struct {
				keys  []string
				opt   keylock.Option
				err   error
				index string
			}{
				{[]string{"free", "free", "busy"}, keylock.NoWait(), keylock.ErrBusy, "keys[2]"},
				{[]string{"busy", "full", "free"}, keylock.Option{}, keylock.ErrQueueFull, "keys[1]"},
				{[]string{"busy", "free", "free", ""}, keylock.Option{}, keylock.ErrInvalid, "keys[3]"},
			} {
				call := startLockAll(t, c, tc.keys, tc.opt)
				call.failed(tc.err)
				require.ErrorContains(t, call.err, tc.index)
				assert.False(t, c.IsInUse("free"))
				assert.Zero(t, c.Inspect("busy").NumWaiters)
			}
		})
	}
}

func TestEmptyListMakesTheUsualChecks(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		startLockAll(t, c, nil).granted().Release()
		c.Close()
		startLockAll(t, c, nil).failed(keylock.ErrClosed)
	})
}

func TestSliceIsNotKept(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		keys := []string{"a", "b"}
		hold := startLockAll(t, c, keys).granted()
		clear(keys)
		assert.True(t, c.IsInUse("b"))
		hold.Release()
	})
}

func TestHundredThousandKeys(t *testing.T) {
	keys := numbered(100_000)
	onThreads(t, config{}, func(t *testing.T, c *coordinator) {
		require.NoError(t, c.DoAll(t.Context(), keys, func(context.Context) error {
			assert.Equal(t, len(keys), c.Count())
			return nil
		}))
	})
}
