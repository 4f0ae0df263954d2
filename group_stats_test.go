package keylock_test

import (
	"context"
	"math"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

func TestGroupStatsSayWhereEverythingIs(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{Name: "orders", Workers: 1, Backlog: 6})
		s.give("#1")
		time.Sleep(time.Second)
		s.give("d1 r1 a1 b1 ac2 ^2")
		time.Sleep(2 * time.Second)
		s.succeed("d1")
		s.end("r1", keylock.RetryAfter(time.Hour))
		s.give("a3")
		blocked := s.offer("e1")

		got := s.Stats()
		snap := c.Snapshot(0)
		assert.Equal(t, []keylock.GroupStats{got}, snap.Groups)
		snap.Stats.Groups.Name = "orders"
		assert.Equal(t, got, snap.Stats.Groups)
		assert.Equal(t, []float64{3, 4, 2, 2}, []float64{float64(got.QueueTime.Count), got.QueueTime.SumSeconds, float64(got.RunTime.Count), got.RunTime.SumSeconds})
		got.QueueTime, got.RunTime = keylock.Histogram{}, keylock.Histogram{}
		assert.Equal(t, keylock.GroupStats{
			Name: "orders", Workers: 1, Backlog: 6, InLine: 2, Ready: 1, Running: 1, Retrying: 1, Checkpoints: 2, Blocked: 1,
			OldestTask: 2 * time.Second, CheckpointRunning: 3 * time.Second, Succeeded: 1, Retried: 1,
		}, got)

		defer mustLock(t, c, "call").Release()
		for key, want := range map[string]string{"r": "retrying", "a": "running", "b": "ready", "c": "", "call": ""} {
			assert.Equal(t, want, c.Inspect(key).Holders[0].Task.String(), key)
		}

		s.end("a1", errTask)
		s.succeed("#1")
		blocked.failed(errTask)
		require.Equal(t, errTask, s.Wait())
		for _, got := range []keylock.GroupStats{s.Stats(), c.Stats().Groups} {
			assert.Equal(t, []uint64{1, 1, 4}, []uint64{got.Succeeded, got.Failed, got.Dropped})
			assert.Zero(t, got.InLine+got.Ready+got.Running+got.Retrying+got.Checkpoints+got.Blocked)
		}
		assert.Empty(t, c.Snapshot(1).Groups)
	})
}

func TestOnlyWorkCountsAsAnActiveHold(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{Name: "orders", Workers: 1})
		s.give("a1 b1 c1")
		time.Sleep(time.Hour)
		hold := mustLock(t, c, "call")
		time.Sleep(time.Minute)
		assert.Equal(t, time.Hour+time.Minute, c.Stats().OldestActiveHold)
		s.end("a1", keylock.RetryAfter(time.Hour))
		time.Sleep(time.Second)
		assert.Equal(t, time.Minute+time.Second, c.Stats().OldestActiveHold)
		hold.Release()
		assert.Equal(t, time.Second, c.Stats().OldestActiveHold)
		assert.Equal(t, "orders", c.Inspect("c").Holders[0].Group)
		s.Stop()
		s.succeed("b1")
	})
}

func TestStatsSumTheGroupsWithUnfinishedWork(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		idle, a, b := newStream(t, c, groupConfig{}), newStream(t, c, groupConfig{Workers: math.MaxInt}), newStream(t, c, groupConfig{})
		idle.give("i1")
		idle.succeed("i1")
		a.give("a1")
		time.Sleep(time.Second)
		b.give("b1 b2")
		sum := c.Stats().Groups
		assert.Equal(t, []int{math.MaxInt, math.MaxInt, 2, 1, 1}, []int{sum.Workers, sum.Backlog, sum.Running, sum.InLine, int(sum.Succeeded)})
		assert.Equal(t, time.Second, sum.OldestTask)
		assert.Len(t, c.Snapshot(0).Groups, 2)
		a.succeed("a1")
		b.succeed("b1 b2")
	})
}

func TestGroupTotalsNeverFall(t *testing.T) {
	onThreads(t, config{}, func(t *testing.T, c *coordinator) {
		const givers, each = 4, 300
		var wg sync.WaitGroup
		for range givers {
			wg.Go(func() {
				for range each {
					g := mustGroup(t, c, groupConfig{})
					assert.NoError(t, g.Go("k", nothing))
					assert.NoError(t, g.Wait())
				}
			})
		}
		for last := uint64(0); last < givers*each; {
			now := c.Stats().Groups.Succeeded
			require.GreaterOrEqual(t, now, last)
			last = now
		}
		wg.Wait()
		assert.EqualValues(t, givers*each, c.Stats().Groups.Succeeded)
	})
}

func TestIdleGroupIsCollected(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		g := keylock.Must(c.Group(context.Background(), groupConfig{}))
		require.NoError(t, g.Go("a", nothing))
		synctest.Wait()
		kept := weak.Make(g)
		for range 3 { // pools keep their owner for two
			runtime.GC()
		}
		assert.Nil(t, kept.Value())
		assert.EqualValues(t, 1, c.Stats().Groups.Succeeded)
	})
}
