//go:build !race

package keylock_test

// The race detector makes sync.Pool drop items, so these run without it.

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

func TestOneKeyCallsDoNotAllocate(t *testing.T) {
	onThreads(t, config{Permits: 2}, func(t *testing.T, c *coordinator) {
		ctx := t.Context()
		defer mustLock(t, c, "busy", keylock.Exclusive()).Release()
		for name, tc := range map[string]struct {
			call func() error
			want error
		}{
			"Do": {call: func() error { return c.Do(ctx, "k", nothing) }},
			"options": {call: func() error {
				return c.Do(ctx, "k", nothing, keylock.Timeout(time.Hour), keylock.Weight(2), keylock.Label("l"))
			}},
			"closure": {call: func() error {
				n := 0
				return c.Do(ctx, "k", func(context.Context) error { n++; return nil }, keylock.Shared())
			}},
			"Lock":    {call: func() error { h, err := c.Lock(ctx, "k"); h.Release(); return err }},
			"Reserve": {call: func() error { return keylock.Must(c.Reserve("k")).Do(ctx, nothing) }},
			"Cancel":  {call: func() error { keylock.Must(c.Reserve("busy")).Cancel(); return nil }},
			"Unlock":  {call: func() error { _, err := c.TryLock("k"); c.Unlock("k"); return err }},
			"owner restarts": {call: func() error {
				runtime.Gosched()
				return c.Do(ctx, "k", nothing)
			}},
			"refused":   {func() error { _, err := c.TryLock("busy"); return err }, keylock.ErrBusy},
			"timed out": {func() error { return c.Do(ctx, "busy", nothing, keylock.Timeout(time.Microsecond)) }, keylock.ErrTimeout},
		} {
			require.ErrorIs(t, tc.call(), tc.want, name)
			assert.Zero(t, testing.AllocsPerRun(200, func() { _ = tc.call() }), name)
		}
	})
}

func TestWaitingDoesNotAllocate(t *testing.T) {
	onThreads(t, config{}, func(t *testing.T, c *coordinator) {
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan struct{})
		yield := func(context.Context) error { runtime.Gosched(); return nil }
		go func() {
			defer close(done)
			for ctx.Err() == nil {
				_ = c.Do(ctx, "k", yield, keylock.Timeout(time.Hour))
			}
		}()
		assert.Zero(t, testing.AllocsPerRun(2000, func() { _ = c.Do(ctx, "k", yield, keylock.Timeout(time.Hour)) }))
		cancel()
		<-done
		assert.Greater(t, c.Stats().Contended, uint64(2000))
	})
}

func TestNewKeyAllocatesOnlyAStringCopy(t *testing.T) {
	var ints keylock.Coordinator[int]
	var strs coordinator
	keys, i := numbered(5001), 0
	assert.Zero(t, testing.AllocsPerRun(5000, func() { _ = ints.Do(t.Context(), i, nothing); i++ }))
	assert.Equal(t, 1, int(testing.AllocsPerRun(5000, func() { i--; _ = strs.Do(t.Context(), keys[i], nothing) })))
}
