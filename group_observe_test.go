package keylock_test

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

func TestTasksShowLikeAnyRequest(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{})
		for _, name := range []string{"a1", "ab2", "a3", "#1"} {
			require.NoError(t, s.try(name, keylock.Label(name)))
		}
		synctest.Wait()
		info := c.Inspect("a")
		assert.Equal(t, []string{"a1"}, labels(info.Holders))
		assert.Equal(t, []string{"ab2", "a3"}, labels(info.Waiters))
		assert.Equal(t, []keylock.KeyInfo[string]{info, c.Inspect("b")}, c.Snapshot(5).Busiest)

		require.ErrorIs(t, s.try("a4", keylock.NoWait()), keylock.ErrBusy)
		time.Sleep(time.Second)
		s.cancel(nil)
		s.began("a1")
		s.succeed("a1")
		s.done(context.Canceled)
		stats := c.Stats()
		assert.Equal(t, [4]uint64{2, 2, 2, 1}, [4]uint64{stats.Granted, stats.Contended, stats.Canceled, stats.Rejected})
		assert.InDelta(t, 2, stats.HoldTime.SumSeconds, 1e-6)
	})
}

func TestExplainSaysWhyATaskWasNotGranted(t *testing.T) {
	inBubble(t, config{Explain: true}, func(t *testing.T, c *coordinator) {
		g, hold := mustGroup(t, c, groupConfig{}), mustLock(t, c, "a", keylock.Label("backup"))
		defer hold.Release()
		explained := func(err, want error, waited time.Duration, text string) {
			t.Helper()
			var why *keylock.WaitError
			require.ErrorAs(t, err, &why)
			assert.ErrorIs(t, err, want)
			assert.Equal(t, []any{"a", waited, []string{"backup"}}, []any{why.Key, why.Waited, labels(why.Holders)})
			assert.ErrorContains(t, err, text)
		}
		explained(g.Go("a", never(t), keylock.NoWait()), keylock.ErrBusy, 0, `key "a" is busy`)
		explained(g.GoAll([]string{"b", "a"}, never(t), keylock.Timeout(0)), keylock.ErrTimeout, 0, "keys[1]")

		require.NoError(t, g.GoAll([]string{"b", "a"}, never(t), keylock.Timeout(2*time.Second)))
		require.NoError(t, g.Go("a", never(t)))
		explained(g.Wait(), keylock.ErrTimeout, 2*time.Second, `held by "backup" for 2s, 1 other waiting`)
	})
}

func TestExplainLabelsATaskWithTheLineThatGaveIt(t *testing.T) {
	inBubble(t, config{Explain: true}, func(t *testing.T, c *coordinator) {
		g, hold := mustGroup(t, c, groupConfig{}), mustLock(t, c, "a")
		_, _, line, _ := runtime.Caller(0)
		require.NoError(t, g.Go("a", nothing))
		require.NoError(t, g.GoAll([]string{"a", "b"}, nothing))
		require.NoError(t, g.Go("a", nothing, keylock.Label("mine")))
		got := labels(c.Inspect("a").Waiters)
		assert.Regexp(t, fmt.Sprintf(`^\[\S+/group_observe_test.go:%d \S+/group_observe_test.go:%d mine\]$`, line+1, line+2), fmt.Sprint(got))
		hold.Release()
		require.NoError(t, g.Wait())
	})
}

// observing returns a Config whose Observe notes each call, and a check of the notes since the last.
func observing() (config, func(*testing.T, ...string)) {
	notes := make(chan string, 100)
	cfg := config{Observe: func(_ context.Context, w keylock.WaitInfo[string]) {
		notes <- fmt.Sprintf("%s %s %v %v", w.Label, w.Key, w.Waited, w.Err)
	}}
	return cfg, func(t *testing.T, want ...string) {
		t.Helper()
		synctest.Wait()
		require.ElementsMatch(t, want, received(notes))
	}
}

func TestObserveSeesEachKeyOfATaskThatRuns(t *testing.T) {
	cfg, observed := observing()
	inBubble(t, cfg, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{})
		s.give("a1", keylock.Label("first"))
		observed(t, "first a 0s <nil>")
		s.give("ab2 #1", keylock.Label("second"))
		time.Sleep(time.Second)
		s.succeed("a1")
		observed(t, "second a 1s <nil>", "second b 0s <nil>")
		s.succeed("ab2 #1")
		s.began("a1 ab2 #1")
		s.done(nil)
		observed(t)
	})
}

func TestObserveSeesEachKeyOfATaskThatDoesNotRun(t *testing.T) {
	cfg, observed := observing()
	inBubble(t, cfg, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{Workers: 1})
		s.give("a1", keylock.Label("running"))
		observed(t, "running a 0s <nil>")

		require.Error(t, s.try("a2", keylock.Weight(0)))
		observed(t)
		err := s.try("ab2", keylock.NoWait(), keylock.Label("refused"))
		require.ErrorIs(t, err, keylock.ErrBusy)
		observed(t, "refused a 0s "+err.Error(), "refused b 0s <nil>")

		s.give("a3", keylock.Timeout(3*time.Second), keylock.Label("late"))
		time.Sleep(time.Second)
		s.give("ab4 c1", keylock.Label("dropped"))
		time.Sleep(time.Minute)
		s.began("a1")
		s.succeed("a1")
		s.done(keylock.ErrTimeout)
		cause := keylock.ErrTimeout.Error()
		observed(t, "late a 3s "+cause, "dropped a 2s "+cause, "dropped b 0s <nil>", "dropped c 0s <nil>")
	})
}

func TestSlowObserveDelaysOnlyItsTask(t *testing.T) {
	type name struct{}
	cfg := config{Observe: func(ctx context.Context, w keylock.WaitInfo[string]) {
		if w.Key == "slow" && ctx.Value(name{}) == "the group's" {
			time.Sleep(time.Hour)
		}
	}}
	inBubble(t, cfg, func(t *testing.T, c *coordinator) {
		g := keylock.Must(c.Group(context.WithValue(t.Context(), name{}, "the group's"), groupConfig{}))
		start, began := time.Now(), make(chan time.Duration, 2)
		for _, key := range []string{"slow", "quick"} {
			require.NoError(t, g.Go(key, func(context.Context) error { began <- time.Since(start); return nil }))
			synctest.Wait()
		}
		require.NoError(t, g.Wait())
		assert.Equal(t, []time.Duration{0, time.Hour}, received(began))
	})
}

func TestWaitCoversObserveOfDroppedTasks(t *testing.T) {
	var observed atomic.Int32
	cfg := config{Observe: func(_ context.Context, w keylock.WaitInfo[string]) {
		if w.Err != nil {
			time.Sleep(time.Second)
			observed.Add(1)
		}
	}}
	inBubble(t, cfg, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{Workers: 2})
		defer mustLock(t, c, "a").Release()
		s.give("a1 a2 a3 a4 a5")
		s.cancel(errTask)
		synctest.Wait()
		assert.Zero(t, c.Stats().Waiters, "they leave their lines without waiting for Observe")
		require.Equal(t, errTask, s.Wait())
		assert.EqualValues(t, 5, observed.Swap(0))
	})
}

func TestObserveThatDoesNotReturnLeavesNothingHeld(t *testing.T) {
	cfg := config{Observe: func(_ context.Context, w keylock.WaitInfo[string]) {
		if w.NoWait {
			panic("boom")
		}
		if w.Label == "exit" {
			runtime.Goexit()
		}
	}}
	inBubble(t, cfg, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{Backlog: 1})
		defer mustLock(t, c, "a").Release()
		assert.PanicsWithValue(t, "boom", func() { _ = s.try("ba1", keylock.NoWait()) })
		assert.False(t, c.IsInUse("b"))
		s.give("bc2", keylock.Label("exit"))
		assert.ErrorContains(t, s.Wait(), "Goexit")
		s.began("")
	})
}

type stuckKey struct{ calls *atomic.Int32 }

func (k stuckKey) String() string { k.calls.Add(1); return "stuck" }

func TestKeysStringRunsOnlyForWhoeverReadsTheError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, key := keylock.Must(keylock.New(keylock.Config[stuckKey]{Explain: true})), stuckKey{new(atomic.Int32)}
		defer mustLock(t, c, key, keylock.Label("backup")).Release()
		g := mustGroup(t, c, groupConfig{})
		require.NoError(t, g.Go(key, never(t), keylock.Timeout(time.Second)))
		err := g.Wait()
		assert.Zero(t, key.calls.Load())
		time.Sleep(time.Hour)
		assert.EqualError(t, err, `keylock: timed out waiting for key "stuck" after 1s: held by "backup" for 1s`)
	})
}
