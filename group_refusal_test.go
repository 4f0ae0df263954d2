package keylock_test

import (
	"context"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

func TestGroupSaysWhyItCannotBeMade(t *testing.T) {
	var c coordinator
	refused := func(ctx context.Context, cfg groupConfig, want error, cause string) {
		t.Helper()
		g, err := c.Group(ctx, cfg)
		assert.Nil(t, g)
		assert.ErrorIs(t, err, want)
		assert.ErrorContains(t, err, cause)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	refused(t.Context(), groupConfig{Workers: -1}, keylock.ErrInvalid, "Workers is -1")
	refused(t.Context(), groupConfig{Backlog: -2}, keylock.ErrInvalid, "Backlog is -2")
	refused(nil, groupConfig{}, keylock.ErrInvalid, "ctx is nil")
	refused(ended, groupConfig{}, context.Canceled, "canceled")
	c.Close()
	refused(t.Context(), groupConfig{}, keylock.ErrClosed, "closed")
}

func TestBadTaskIsRefusedAtOnceAndTakesNoRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := keylock.Must(keylock.New(keylock.Config[any]{PermitsFor: func(key any) int {
			if key == "barred" {
				return 0
			}
			return 2
		}}))
		g, fn := mustGroup(t, c, groupConfig{Backlog: 1}), never(t)
		refuseAll := func() {
			refused := func(err error, cause string) {
				assert.ErrorIs(t, err, keylock.ErrInvalid)
				assert.ErrorContains(t, err, cause)
			}
			refused(g.Go("k", nil), "fn is nil")
			refused(g.GoAll([]any{"j", "k"}, nil), "fn is nil")
			refused(g.Checkpoint(nil), "fn is nil")
			for cause, key := range map[string]any{"PermitsFor returned 0": "barred", "NaN": math.NaN(), "[]int": []int{1}} {
				refused(g.Go(key, fn), cause)
				refused(g.GoAll([]any{"k", key}, fn), cause)
				refused(g.GoAll([]any{"k", key}, fn), "keys[1]")
			}
			for cause, opts := range map[string][]keylock.Option{
				"Weight is 0":   {keylock.Weight(0)},
				"Weight is 3":   {keylock.Weight(3)},
				"only one of":   {keylock.Shared(), keylock.Exclusive()},
				"NoWait":        {keylock.Timeout(time.Second), keylock.NoWait()},
				"Priority is 1": {keylock.Priority(1)},
			} {
				refused(g.Go("k", fn, opts...), cause)
				refused(g.GoAll([]any{"j", "k"}, fn, opts...), cause)
			}
		}
		refuseAll()
		assert.Zero(t, c.Stats().Granted)

		start := time.Now()
		require.NoError(t, g.Go("k", sleepFor(time.Hour), keylock.Priority(0), keylock.Option{}))
		refuseAll() // the backlog is full
		assert.Zero(t, time.Since(start))
		require.NoError(t, g.Wait())
		requireClean(t, c)
	})
}

func TestRefusalIsReturnedAndTheGroupGoesOn(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg  config
		opt  keylock.Option
		want error
	}{
		"NoWait":              {config{}, keylock.NoWait(), keylock.ErrBusy},
		"NoWait, detecting":   {config{DetectDeadlocks: true}, keylock.NoWait(), keylock.ErrBusy},
		"Timeout of zero":     {config{}, keylock.Timeout(0), keylock.ErrTimeout},
		"Timeout below zero":  {config{}, keylock.Timeout(-time.Second), keylock.ErrTimeout},
		"MaxWaiters":          {config{MaxWaiters: 1}, keylock.Option{}, keylock.ErrQueueFull},
		"MaxWaiters, Timeout": {config{MaxWaiters: 1}, keylock.Timeout(time.Second), keylock.ErrQueueFull},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, tc.cfg, func(t *testing.T, c *coordinator) {
				s := newStream(t, c, groupConfig{Backlog: 3})
				s.give("a1", tc.opt) // a free key is granted
				s.give("a2")
				for range 5 { // more than there is room for
					require.Equal(t, tc.want, s.try("a3", tc.opt))
					err := s.try("bac4", tc.opt)
					require.ErrorIs(t, err, tc.want)
					require.ErrorContains(t, err, "keys[1]")
					require.Equal(t, 1, c.Count(), "its other keys are free again")
				}
				s.give("#1")
				for _, name := range []string{"a1", "a2", "#1"} { // a refusal is no gap
					s.began(name)
					s.succeed(name)
				}
				s.done(nil)
			})
		})
	}
}

func TestRefusedGoAllLeavesTheLinesThatItJoined(t *testing.T) {
	inBubble(t, config{MaxWaiters: 1}, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{})
		s.give("a1 a2 b1")
		require.ErrorIs(t, s.try("ba3"), keylock.ErrQueueFull)
		require.NoError(t, s.try("b2"), "the one place in b's line is free")
		s.succeed("a1 a2 b1 b2")
		s.began("a1 a2 b1 b2")
		s.done(nil)
	})
}

func TestPanicInConfigReachesOnlyTheGiver(t *testing.T) {
	var broken atomic.Bool
	cfg := config{PermitsFor: func(key string) int {
		if key == "b" && broken.Load() {
			panic("boom")
		}
		return 1
	}}
	inBubble(t, cfg, func(t *testing.T, c *coordinator) {
		broken.Store(false)
		s := newStream(t, c, groupConfig{Backlog: 1})
		s.give("a1")
		afterTheWait := startFunc(t, func(context.Context) error {
			assert.PanicsWithValue(t, "boom", func() { _ = s.Go("b", never(t)) })
			return nil
		})
		broken.Store(true)
		s.succeed("a1")
		afterTheWait.failed(nil)
		assert.PanicsWithValue(t, "boom", func() { _ = s.GoAll([]string{"a", "b"}, never(t)) })

		s.give("a2")
		s.succeed("a2")
		s.began("a1 a2")
		s.done(nil)
	})
}

func TestDetectorSeesWhatATaskHolds(t *testing.T) {
	inBubble(t, config{DetectDeadlocks: true}, func(t *testing.T, c *coordinator) {
		g := mustGroup(t, c, groupConfig{})
		require.NoError(t, g.GoAll([]string{"a", "b"}, func(ctx context.Context) error {
			assert.NoError(t, c.Do(ctx, "free", nothing))
			assert.NoError(t, g.Go("a", never(t)), "a task does not wait for one that it gives")
			return c.Do(ctx, "b", never(t))
		}, keylock.Label("transfer")))
		err := g.Wait()
		assert.ErrorIs(t, err, keylock.ErrDeadlock)
		assert.ErrorContains(t, err, "transfer")
	})
}

func TestTaskThatWaitsForItsGroupsCallbackIsRefused(t *testing.T) {
	inBubble(t, config{DetectDeadlocks: true}, func(t *testing.T, c *coordinator) {
		require.NoError(t, c.Do(t.Context(), "a", func(ctx context.Context) error {
			g, ran := keylock.Must(c.Group(ctx, groupConfig{Backlog: 1})), 0
			assert.ErrorIs(t, g.Go("a", never(t)), keylock.ErrDeadlock)
			assert.ErrorIs(t, g.GoAll([]string{"b", "a"}, never(t)), keylock.ErrDeadlock)
			assert.NoError(t, g.Go("b", inTurn(&ran, 0)))
			defer func() { assert.Equal(t, 1, ran) }()
			return g.Wait()
		}))
	})
}
