package keylock_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCheckpointWaitsForEarlierTasksOnly(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{})
		s.give("a1 b1 #1 c1 b2")
		s.began("a1 b1 c1")
		s.succeed("b1")
		s.began("b2")
		s.succeed("a1")
		s.began("#1")
		s.succeed("#1 b2 c1")
		s.done(nil)
	})
}

func TestCheckpointsRunOneAtATimeInOrder(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{})
		s.give("#1 #2 a1 #3 #4")
		s.succeed("a1")
		s.began("#1 a1")
		for _, next := range [][2]string{{"#1", "#2"}, {"#2", "#3"}, {"#3", "#4"}, {"#4", ""}} {
			s.succeed(next[0])
			s.began(next[1])
		}
		s.done(nil)
	})
}

func TestCheckpointTakesNoWorker(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{Workers: 1})
		s.give("#1 #2 a1 b1")
		s.began("#1 a1")
		s.succeed("#1")
		s.began("#2") // it needs no worker, and the first has freed none
		s.succeed("a1")
		s.began("b1")
		s.succeed("#2 b1")
		s.done(nil)
	})
}

func TestCheckpointSeesEarlierTasksDoneAndTheirKeysFree(t *testing.T) {
	onThreads(t, config{}, func(t *testing.T, c *coordinator) {
		keys := numbered(500)
		g, done, turn := mustGroup(t, c, groupConfig{Backlog: 32}), make([]bool, len(keys)), 0
		for i, key := range keys {
			require.NoError(t, g.GoAll([]string{key, key + "'"}, func(context.Context) error { done[i] = true; return nil }))
			require.NoError(t, g.Checkpoint(func(ctx context.Context) error {
				assert.True(t, done[i])
				assert.False(t, c.IsInUse(key) || c.IsInUse(key+"'"))
				return inTurn(&turn, i)(ctx)
			}))
		}
		require.NoError(t, g.Wait())
		assert.Equal(t, len(keys), turn)
	})
}

func TestNoCheckpointPassesAGap(t *testing.T) {
	for name, gap := range map[string]func(*stream){
		"a task that failed":       func(s *stream) { s.end("a1", errTask); s.succeed("#0") },
		"a task that never ran":    func(s *stream) { s.cancel(errTask); s.succeed("a1 #0") },
		"a checkpoint that failed": func(s *stream) { s.succeed("a1 a2"); s.began("a2"); s.end("#0", errTask) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, config{}, func(t *testing.T, c *coordinator) {
				s := newStream(t, c, groupConfig{})
				s.give("#0 a1 a2 #1 b1 #2")
				s.succeed("b1")
				s.began("#0 a1 b1")
				gap(s)
				s.done(errTask)
			})
		})
	}
}

func TestCheckpointBeforeTheGapIsStillDue(t *testing.T) {
	for name, end := range map[string]func(*stream){
		"a later task fails": func(s *stream) { s.end("b1", errTask) },
		"the context ends":   func(s *stream) { s.cancel(errTask); s.succeed("b1") },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, config{}, func(t *testing.T, c *coordinator) {
				s := newStream(t, c, groupConfig{})
				var cause error
				s.give("a1")
				require.NoError(t, s.Checkpoint(func(ctx context.Context) error { cause = context.Cause(ctx); return nil }))
				s.give("#1 b1 b2 #2")
				s.began("a1 b1")
				end(s)
				s.began("")
				s.succeed("a1")
				s.began("#1")
				assert.Equal(t, errTask, cause, "its context has ended")

				wait := s.startWait()
				wait.waits()
				s.succeed("#1")
				wait.failed(errTask)
				s.began("")
			})
		})
	}
}

func TestLatestIsSkippedOnlyForALaterOneThatRuns(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{Backlog: 5})
		s.give("^0 ^1 a1 ^2 #3 ^4 b1 ^5 c1 ^6 d1 ^7")
		s.succeed("b1 a1 d1")
		s.end("c1", errTask)
		s.began("^0 a1 b1 c1 d1")
		for _, next := range [][2]string{{"^0", "^2"}, {"^2", "#3"}, {"#3", "^5"}, {"^5", ""}} {
			s.succeed(next[0])
			s.began(next[1])
		}
		s.done(errTask)
	})
}

func TestLatestTakesNoRoomAndBoundedMemory(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		s, last := newStream(t, c, groupConfig{Backlog: 2}), 0
		s.give("a1")
		for i := range 5000 {
			require.NoError(t, s.Go("b", nothing))
			require.NoError(t, s.CheckpointLatest(func(context.Context) error { last += i; return nil }))
		}
		synctest.Wait()
		assert.Equal(t, 1, s.Stats().Checkpoints)
		s.succeed("a1")
		require.NoError(t, s.Wait())
		assert.Equal(t, 4999, last)
	})
}
