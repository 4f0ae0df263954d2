package keylock_test

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

type waitInfo = keylock.WaitInfo[string]

func TestObserveSeesEachKeysWaitOnceBeforeFn(t *testing.T) {
	type mine struct{}
	var seen []waitInfo
	var c *coordinator
	observe := func(ctx context.Context, info waitInfo) {
		c.Count() // which would hang on an owner
		if ctx.Value(mine{}) != nil {
			seen = append(seen, info)
		}
	}
	inBubble(t, config{Observe: observe}, func(t *testing.T, made *coordinator) {
		c = made
		ctx, plain := context.WithValue(t.Context(), mine{}, true), keylock.Request{Weight: 1}
		requireSeen := func(want ...waitInfo) {
			t.Helper()
			require.Equal(t, want, seen)
			seen = nil
		}
		time.AfterFunc(time.Second, mustLock(t, c, "slow").Release)
		require.NoError(t, c.DoAll(ctx, []string{"free", "slow", "free"}, func(context.Context) error {
			requireSeen(waitInfo{Key: "free", Request: plain}, waitInfo{Key: "slow", Request: plain, Waited: time.Second})
			return nil
		}))
		requireSeen()

		defer mustLock(t, c, "held").Release()
		err := c.DoAll(ctx, []string{"free", "held"}, nothing, keylock.Timeout(time.Minute))
		timed := keylock.Request{Weight: 1, HasTimeout: true, Timeout: time.Minute}
		requireSeen(waitInfo{Key: "free", Request: timed}, waitInfo{Key: "held", Request: timed, Waited: time.Minute, Err: err})

		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		require.Error(t, c.Do(short, "held", nothing))
		requireSeen(waitInfo{Key: "held", Request: plain, Waited: time.Second, Err: context.DeadlineExceeded})

		ticket := mustReserve(t, c, "free")
		time.Sleep(time.Hour) // not a wait for the key
		require.NoError(t, ticket.Do(ctx, nothing))
		requireSeen(waitInfo{Key: "free", Request: plain})

		require.Error(t, c.Do(short, "free", nothing))
		require.Error(t, c.Do(ctx, "free", nothing, keylock.Weight(2)))
		requireSeen() // neither reached an owner
	})
}

func TestObserveSeesReservationsThatAreNeverUsed(t *testing.T) {
	var errs []error
	inBubble(t, config{Observe: func(_ context.Context, info waitInfo) { errs = append(errs, info.Err) }}, func(t *testing.T, c *coordinator) {
		errs = nil
		first, second, third := mustReserve(t, c, "k"), mustReserve(t, c, "k"), mustReserve(t, c, "k")
		_, err := c.Reserve("k", keylock.NoWait())
		require.Error(t, err)
		second.Cancel()
		c.Close()
		require.Error(t, third.Do(t.Context(), nothing))
		first.Cancel()
		assert.Equal(t, []error{keylock.ErrBusy, context.Canceled, keylock.ErrClosed, nil}, errs)
	})
}

func TestObserveThatPanicsLeavesNothingHeld(t *testing.T) {
	for _, exit := range []func(){func() { panic("in Observe") }, runtime.Goexit} {
		observe := func(_ context.Context, info waitInfo) {
			if info.Label != "spared" {
				exit()
			}
		}
		inBubble(t, config{Observe: observe}, func(t *testing.T, c *coordinator) {
			defer mustLock(t, c, "held", keylock.Label("spared")).Release()
			for name, take := range takers(c) {
				for _, key := range []string{"free", "held"} {
					var wg sync.WaitGroup
					wg.Go(func() {
						defer func() { _ = recover() }()
						t.Errorf("%s returned %v", name, take(t.Context(), key, nothing, keylock.NoWait()))
					})
					wg.Wait()
					assert.Equal(t, 1, c.Stats().Holders, name)
				}
			}
		})
	}
}
