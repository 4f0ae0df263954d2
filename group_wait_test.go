package keylock_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keylock/keylock"
)

func TestWaitReturnsToAllOnceEverythingHasFinished(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{})
		s.give("a1")
		waits := []*pending{s.startWait(), s.startWait()}
		s.give("a2 #1") // Wait has not returned, so the group is open
		for _, name := range []string{"a1", "a2", "#1"} {
			waits[0].waits()
			waits[1].waits()
			s.began(name)
			s.succeed(name)
		}
		waits[0].failed(nil)
		waits[1].failed(nil)
	})
}

func TestWaitCoversWorkThatTasksGive(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		g := mustGroup(t, c, groupConfig{Workers: 2})
		var leaves atomic.Int32
		var visit func(depth int) func(context.Context) error
		visit = func(depth int) func(context.Context) error {
			return func(context.Context) error {
				if time.Sleep(time.Second); depth == 0 {
					leaves.Add(1)
					return nil
				}
				assert.NoError(t, g.Go("a", visit(depth-1)))
				assert.NoError(t, g.GoAll([]string{"a", "b"}, visit(depth-1)))
				return g.Checkpoint(visit(depth - 1))
			}
		}
		require.NoError(t, g.Go("a", visit(4)))
		require.NoError(t, g.Wait())
		assert.EqualValues(t, 3*3*3*3, leaves.Load())
	})
}

func TestGroupIsClosedAfterWait(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		for _, cause := range []error{nil, errTask} {
			s := newStream(t, c, groupConfig{Backlog: 1})
			var taskCtx context.Context
			require.NoError(t, s.Go("a", func(ctx context.Context) error { taskCtx = ctx; return cause }))
			require.Equal(t, cause, s.Wait())
			assert.Error(t, taskCtx.Err(), "the context is let go")

			s.cancel(nil) // too late to be a cause
			for _, name := range []string{"a1", "ab1", "#1"} {
				err := s.try(name)
				assert.ErrorIs(t, err, keylock.ErrClosed)
				assert.NotErrorIs(t, err, context.Canceled)
				assert.ErrorContains(t, err, "group is closed")
				if cause != nil {
					assert.ErrorIs(t, err, cause)
					assert.ErrorContains(t, err, cause.Error())
				}
			}
			s.done(cause)
		}
		assert.NoError(t, c.Do(t.Context(), "a", nothing), "the coordinator is still open")
	})
}

func TestWaitWithNothingGiven(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		newStream(t, c, groupConfig{}).done(nil)
		s := newStream(t, c, groupConfig{})
		s.cancel(errTask)
		s.offer("a1").failed(errTask)
		s.done(errTask)
	})
}

func TestTaskThatCrossesWaitRunsOrIsRefused(t *testing.T) {
	onThreads(t, config{}, func(t *testing.T, c *coordinator) {
		for round := range 300 {
			g, ran, given := mustGroup(t, c, groupConfig{Backlog: 1 + round%3}), 0, make(chan int)
			go func() {
				n := 0
				for ; n < 5; n++ {
					if err := g.Go("a", inTurn(&ran, n)); err != nil {
						assert.ErrorIs(t, err, keylock.ErrClosed)
						break
					}
				}
				given <- n
			}()
			require.NoError(t, c.Do(t.Context(), "b", nothing)) // a head start, of varying length
			require.NoError(t, g.Wait())
			ranByThen := ran
			require.Zero(t, c.Count())
			require.Equal(t, <-given, ranByThen)
		}
	})
}

func TestIdleGroupHasNoGoroutine(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		before := goleak.IgnoreCurrent()
		g, ran := mustGroup(t, c, groupConfig{}), 0
		for i := range 3 {
			synctest.Wait()
			goleak.VerifyNone(t, before)
			require.NoError(t, g.GoAll([]string{"a", "b"}, inTurn(&ran, 2*i), keylock.Timeout(time.Hour)))
			require.NoError(t, g.Checkpoint(inTurn(&ran, 2*i+1)))
		}
		require.NoError(t, g.Wait())
		goleak.VerifyNone(t, before)
		assert.Equal(t, 6, ran)
	})
}
