package keylock_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

func TestShutdownWaitsForAllThatAGroupAccepted(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		g, start := mustGroup(t, c, groupConfig{Workers: 1}), time.Now()
		require.NoError(t, g.Go("a", sleepFor(time.Second)))
		require.NoError(t, g.Checkpoint(sleepFor(time.Second)))
		require.NoError(t, g.GoAll(nil, sleepFor(3*time.Second)))
		require.NoError(t, g.Checkpoint(sleepFor(time.Second)))
		synctest.Wait()
		require.NoError(t, c.Shutdown(t.Context()))
		assert.GreaterOrEqual(t, time.Since(start), 5*time.Second)
		require.NoError(t, g.Wait())
	})
}

func TestShutdownWithAnEndedContextMindsOnlyUnfinishedWork(t *testing.T) {
	for _, want := range []error{nil, context.Canceled} {
		inBubble(t, config{}, func(t *testing.T, c *coordinator) {
			s := newStream(t, c, groupConfig{})
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			if s.give("#1"); want == nil {
				s.succeed("#1")
			}
			assert.Equal(t, want, c.Shutdown(ctx))
			s.succeed("#1")
			require.NoError(t, s.Wait())
		})
	}
}

func TestNoTaskBeginsAfterClose(t *testing.T) {
	for _, end := range []func(*coordinator){
		(*coordinator).Close,
		func(c *coordinator) {
			ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
			defer cancel()
			_ = c.Shutdown(ctx)
		},
	} {
		inBubble(t, config{}, func(t *testing.T, c *coordinator) {
			g := mustGroup(t, c, groupConfig{Workers: 4})
			var finished atomic.Int32
			for _, key := range numbered(1000) {
				require.NoError(t, g.Go(key, func(context.Context) error { time.Sleep(time.Second); finished.Add(1); return nil }))
			}
			synctest.Wait()
			end(c)
			synctest.Wait()
			assert.Equal(t, 4, c.Count(), "the others have left at once")
			require.ErrorIs(t, g.Wait(), keylock.ErrClosed)
			assert.EqualValues(t, 4, finished.Load())
		})
	}
}

func TestCheckpointsOwnErrorJoinsTheFirstCause(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{})
		s.give("a1 #1")
		s.cancel(nil)
		s.succeed("a1")
		s.end("#1", errTask)
		require.ErrorIs(t, s.Wait(), context.Canceled)
		require.ErrorIs(t, s.Wait(), errTask)

		for _, echo := range []error{errTask, context.Canceled} {
			s = newStream(t, c, groupConfig{})
			s.give("#1")
			s.cancel(errTask)
			s.end("#1", fmt.Errorf("commit: %w", echo))
			assert.Equal(t, errTask, s.Wait())
		}
	})
}

func TestContextTellsARefusalFromTheEnd(t *testing.T) {
	inBubble(t, config{MaxWaiters: 1}, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{})
		s.give("a1 a2")
		require.ErrorIs(t, s.try("a3"), keylock.ErrQueueFull)
		require.NoError(t, s.Context().Err())
		s.end("a1", keylock.ErrQueueFull)
		require.ErrorIs(t, s.try("b1"), keylock.ErrQueueFull)
		require.Equal(t, keylock.ErrQueueFull, context.Cause(s.Context()))
		require.Error(t, s.Wait())

		g := mustGroup(t, c, groupConfig{})
		require.NoError(t, g.Go("a", func(ctx context.Context) error { assert.Equal(t, g.Context(), ctx); return nil }))
		require.NoError(t, g.Wait())
		require.Error(t, g.Context().Err())
	})
}

func TestStopLetsRunningWorkFinishAndDropsTheRest(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{Workers: 1, Backlog: 6})
		s.give("a1 #1 r1 a2 #2")
		s.end("a1", keylock.RetryAfter(0))
		s.end("r1", keylock.RetryAfter(time.Hour))
		s.give("b1")
		s.began("a1 r1 a1")
		blocked := s.offer("c1")

		s.Stop()
		s.Stop()
		for _, giver := range []*pending{blocked, s.offer("c2"), s.offer("cd2"), s.offer("#3"), s.offer("^1")} {
			giver.failed(keylock.ErrStopped)
		}
		require.ErrorIs(t, s.TryGo("c", never(t)), keylock.ErrStopped)
		assert.Equal(t, 1, c.Count())
		s.succeed("a1")
		s.began("#1")
		require.NoError(t, s.Context().Err())
		s.succeed("#1")
		s.done(keylock.ErrStopped)
		got := s.Stats()
		assert.Equal(t, []uint64{1, 0, 3}, []uint64{got.Succeeded, got.Failed, got.Dropped})
	})
}

func TestWaitAfterStop(t *testing.T) {
	for _, tc := range []struct {
		give       string
		ends, want error
	}{{"a1", nil, nil}, {"a1 a2", errTask, errTask}, {"a1", keylock.RetryAfter(0), keylock.ErrStopped}} {
		inBubble(t, config{}, func(t *testing.T, c *coordinator) {
			s := newStream(t, c, groupConfig{})
			s.give(tc.give)
			s.Stop()
			s.end("a1", tc.ends)
			assert.Equal(t, tc.want, s.Wait())
			s.began("a1")
			if !errors.Is(tc.want, errTask) {
				assert.ErrorIs(t, s.try("b1"), keylock.ErrStopped)
			}
		})
	}
}

func TestTaskMayStopItsOwnGroup(t *testing.T) {
	onThreads(t, config{}, func(t *testing.T, c *coordinator) {
		for range 200 {
			g, given := mustGroup(t, c, groupConfig{}), make(chan struct{})
			require.NoError(t, g.Go("a", func(context.Context) error { <-given; g.Stop(); return nil }))
			require.NoError(t, g.Go("a", never(t)))
			close(given)
			require.Equal(t, keylock.ErrStopped, g.Wait())
		}
	})
}

func TestIdleWorkersGo(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		before, s := liveGoroutines(), newStream(t, c, groupConfig{Workers: math.MaxInt})
		s.give("a1")
		for _, key := range numbered(2000) {
			require.NoError(t, s.Go(key, sleepFor(time.Second)))
			require.NoError(t, s.Checkpoint(nothing))
		}
		time.Sleep(time.Minute)
		assert.Less(t, liveGoroutines()-before, 10)
		s.succeed("a1")
		require.NoError(t, s.Wait())
	})
}

func TestZeroGroupIsInvalid(t *testing.T) {
	var g keylock.Group[string]
	g.Stop()
	for _, err := range []error{
		g.Go("k", nothing), g.GoAll(nil, nothing), g.TryGo("k", nothing), g.TryGoAll(nil, nothing),
		g.Checkpoint(nothing), g.CheckpointLatest(nothing), g.SetWorkers(1), g.Wait(), context.Cause(g.Context()),
	} {
		assert.ErrorIs(t, err, keylock.ErrInvalid)
	}
	assert.Zero(t, g.Stats())
}
