package keylock_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

func TestGroupRunsEachKeyInOrderAndKeysInParallel(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{})
		s.give("a1 a2 b1 a3 b2")
		s.began("a1 b1")
		s.succeed("b1")
		s.began("b2")
		s.succeed("a1")
		s.began("a2")
		s.succeed("a2")
		s.began("a3")
		s.succeed("a3 b2")
		s.done(nil)
	})
}

func TestGoAllWaitsForEveryKeyAndIsNotPassed(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{})
		s.give("a1 b1 abc2 c3 ba3 d1")
		s.began("a1 b1 d1")
		s.succeed("a1")
		s.began("")
		s.succeed("b1")
		s.began("abc2")
		s.succeed("abc2")
		s.began("c3 ba3")
		s.succeed("c3 ba3 d1")
		s.done(nil)
	})
}

func TestGoAllTakesItsListAsDoAllDoes(t *testing.T) {
	inBubble(t, config{Normalize: strings.ToLower}, func(t *testing.T, c *coordinator) {
		g, hold := mustGroup(t, c, groupConfig{}), mustLock(t, c, "a")
		holders := make(chan int, 4)
		count := func(context.Context) error { holders <- c.Stats().Holders; return nil }

		require.NoError(t, g.GoAll(nil, count))
		synctest.Wait()
		assert.Equal(t, []int{1}, received(holders), "no keys, no wait")

		keys := []string{"a", "B", "A", "b"}
		require.NoError(t, g.GoAll(keys, count))
		assert.Equal(t, []string{"a", "B", "A", "b"}, keys)
		clear(keys)
		require.NoError(t, g.GoAll([]string{"a", "a", "b"}, count))
		hold.Release()
		synctest.Wait()
		assert.Equal(t, []int{2, 2}, received(holders), "a duplicate is taken once")

		require.NoError(t, g.GoAll(numbered(1000), count))
		require.NoError(t, g.Wait())
		assert.Equal(t, []int{1000}, received(holders))
	})
}

// With real threads and no pause, since the race is with the way to the owner.
func TestLaterRequestStandsBehindATask(t *testing.T) {
	type request func(*coordinator, *keylock.Group[string], func(context.Context) error) error
	keys, ctx := numbered(20), context.Background()
	last := keys[len(keys)-1]
	requests := map[string]request{
		"Go": func(_ *coordinator, g *keylock.Group[string], fn func(context.Context) error) error {
			return g.Go(last, fn)
		},
		"GoAll": func(_ *coordinator, g *keylock.Group[string], fn func(context.Context) error) error {
			return g.GoAll(keys, fn)
		},
		"Do": func(c *coordinator, _ *keylock.Group[string], fn func(context.Context) error) error {
			return c.Do(ctx, last, fn)
		},
		"DoAll": func(c *coordinator, _ *keylock.Group[string], fn func(context.Context) error) error {
			return c.DoAll(ctx, keys, fn)
		},
		"Reserve": func(c *coordinator, _ *keylock.Group[string], fn func(context.Context) error) error {
			return keylock.Must(c.Reserve(last)).Do(ctx, fn)
		},
	}
	for _, first := range []string{"Go", "GoAll"} {
		for second := range requests {
			t.Run(first+" then "+second, func(t *testing.T) {
				onThreads(t, config{}, func(t *testing.T, c *coordinator) {
					g, turn := mustGroup(t, c, groupConfig{}), 0
					for i := range 200 {
						require.NoError(t, requests[[]string{first, second}[i%2]](c, g, inTurn(&turn, i)))
					}
					require.NoError(t, g.Wait())
					assert.Equal(t, 200, turn)
				})
			})
		}
	}
}

// inTurn returns a task that fails unless it is the i-th to count in turn.
func inTurn(turn *int, i int) func(context.Context) error {
	return func(context.Context) error {
		if *turn++; *turn-1 != i {
			return fmt.Errorf("task %d ran in turn %d", i, *turn-1)
		}
		return nil
	}
}

func TestTasksShareLinesWithCallsAndOtherGroups(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		one, two := newStream(t, c, groupConfig{}), newStream(t, c, groupConfig{})
		one.give("a1")
		two.give("a2")
		call := startLock(t, c, "a")
		one.give("a3")
		one.began("a1")
		two.began("")

		one.succeed("a1")
		two.began("a2")
		call.waits()
		two.succeed("a2")
		two.done(nil)
		one.began("")
		call.granted().Release()
		one.began("a3")
		one.succeed("a3")
		one.done(nil)
	})
}

func TestEachGiverKeepsItsOrder(t *testing.T) {
	const givers, each = 6, 300
	for _, cfg := range []config{{}, {MaxWaiters: givers * each}, {DetectDeadlocks: true}} {
		onThreads(t, cfg, func(t *testing.T, c *coordinator) {
			groups := []*keylock.Group[string]{
				mustGroup(t, c, groupConfig{Workers: 1, Backlog: 1}),
				mustGroup(t, c, groupConfig{Workers: 3, Backlog: 16}),
			}
			var turns [givers]int
			var wg sync.WaitGroup
			for giver, own := range numbered(givers) {
				wg.Go(func() {
					for i := range each {
						keys := []string{own, "common", fmt.Sprint(i % 5)}[:1+i%3]
						assert.NoError(t, groups[(giver+i/7)%2].GoAll(keys, inTurn(&turns[giver], i)))
					}
				})
			}
			wg.Wait()
			require.NoError(t, groups[0].Wait())
			require.NoError(t, groups[1].Wait())
			assert.Equal(t, slices.Repeat([]int{each}, givers), turns[:])
		})
	}
}

func TestTasksTakeModesAndWeights(t *testing.T) {
	inBubble(t, config{Permits: 3}, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{})
		s.give("a1 a2 a3 ab4", keylock.Shared())
		s.give("a5", keylock.Weight(2))
		s.give("a6 a7")
		s.give("a8", keylock.Exclusive())
		s.give("a9")
		for _, together := range []string{"a1 a2 a3 ab4", "a5 a6"} {
			s.began(together)
			s.succeed(together)
		}
		for _, alone := range []string{"a7", "a8", "a9"} {
			s.began(alone)
			s.succeed(alone)
		}
		s.done(nil)
	})
}

func TestUnlockLeavesATaskItsKey(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		s := newStream(t, c, groupConfig{})
		s.give("a1 a2")
		assert.False(t, c.Unlock("a"))
		s.began("a1")
		s.succeed("a1")
		s.began("a2")
		s.succeed("a2")
		s.done(nil)
	})
}

func TestKeyBytesMayChangeOnceGoReturns(t *testing.T) {
	type userID string
	for _, size := range []int{1, 200, 5000} {
		requireKeyIsCopied(t, size, func(s string) string { return s })
		requireKeyIsCopied(t, size, func(s string) userID { return userID(s) })
		requireKeyIsCopied(t, size, func(s string) any { return userID(s) })
	}
}

func requireKeyIsCopied[K comparable](t *testing.T, size int, key func(string) K) {
	synctest.Test(t, func(t *testing.T) {
		const letters, each = "abc", 20
		c, buffer := new(keylock.Coordinator[K]), make([]byte, size)
		borrowed := key(unsafe.String(&buffer[0], size))
		g, gate := mustGroup(t, c, groupConfig{}), make(chan struct{})
		fn := func(context.Context) error { <-gate; return nil }
		for i := range each * len(letters) {
			copy(buffer, strings.Repeat(string(letters[i%len(letters)]), size))
			if i%2 == 0 {
				require.NoError(t, g.Go(borrowed, fn))
			} else {
				require.NoError(t, g.GoAll([]K{borrowed, key("other")}, fn))
			}
			clear(buffer)
		}
		for _, letter := range letters {
			info := c.Inspect(key(strings.Repeat(string(letter), size)))
			assert.Equal(t, [2]int{1, each - 1}, [2]int{info.NumHolders, info.NumWaiters})
		}
		close(gate)
		require.NoError(t, g.Wait())
		requireClean(t, c)
	})
}
