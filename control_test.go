package keylock_test

// Priority, Refresh, UnlockAs and DoValue through the public calls. The scripts in
// testdata have their rules.

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

func TestLineStaysSortedByPriorityThenArrival(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		defer mustLock(t, c, "k").Release()
		type waiter struct {
			priority int
			label    string
			ticket   keylock.Ticket
		}
		var want []waiter
		rng, priorities := rand.New(rand.NewPCG(1, 1)), []int{math.MinInt, -1, 0, 0, 0, 1, math.MaxInt}
		for i := range 3000 {
			if len(want) < 100 && rng.IntN(2) == 0 || len(want) == 0 {
				w := waiter{priority: priorities[rng.IntN(len(priorities))], label: strconv.Itoa(i)}
				w.ticket = mustReserve(t, c, "k", keylock.Priority(w.priority), keylock.Label(w.label))
				want = append(want, w)
				slices.SortStableFunc(want, func(a, b waiter) int { return cmp.Compare(b.priority, a.priority) })
			} else {
				j := rng.IntN(len(want))
				want[j].ticket.Cancel()
				want = slices.Delete(want, j, j+1)
			}
			require.True(t, slices.EqualFunc(want, c.Inspect("k").Waiters, func(w waiter, got keylock.TicketInfo) bool {
				return w.label == got.Label && w.priority == got.Priority
			}), "after step %d", i)
		}
		for _, w := range want {
			w.ticket.Cancel()
		}
	})
}

func TestTryLockPassesOnlyByPriority(t *testing.T) {
	inBubble(t, config{Permits: 2}, func(t *testing.T, c *coordinator) {
		defer mustLock(t, c, "k").Release()
		defer mustReserve(t, c, "k", keylock.Weight(2), keylock.Priority(3)).Cancel()
		_, err := c.TryLock("k", keylock.Priority(3))
		require.ErrorIs(t, err, keylock.ErrBusy)
		keylock.Must(c.TryLock("k", keylock.Priority(4))).Release()
	})
}

func TestPriorityIsInvalidForSeveralKeys(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		_, err := c.LockAll(t.Context(), []string{"a", "b"}, keylock.Priority(-1))
		require.ErrorIs(t, err, keylock.ErrInvalid)
		require.ErrorContains(t, err, "Priority is -1")
		require.NoError(t, c.DoAll(t.Context(), []string{"a", "b"}, nothing, keylock.Priority(1), keylock.Priority(0)))
	})
}

func TestRefreshAppliesNewLimitsToKeysWithWaiters(t *testing.T) {
	var limit int
	var asked []string
	permits := func(key string) int { asked = append(asked, key); return limit }
	inBubble(t, config{PermitsFor: permits}, func(t *testing.T, c *coordinator) {
		limit = 1
		defer mustLock(t, c, "no waiters").Release()
		for range 12 {
			defer mustReserve(t, c, "k").Cancel()
		}
		for _, step := range []struct{ limit, permits, holders int }{{0, 1, 1}, {10, 10, 10}, {-1, 10, 10}, {2, 2, 10}} {
			limit, asked = step.limit, nil
			c.Refresh()
			assert.Equal(t, []string{"k"}, asked)
			info := c.Inspect("k")
			assert.Equal(t, []int{step.permits, step.holders}, []int{info.Permits, info.NumHolders})
		}
	})
	new(coordinator).Refresh() // without PermitsFor there is nothing to ask
}

func TestUnlockAsPicksTheOldestOfItsKind(t *testing.T) {
	for _, holders := range []int{8, 100} { // without an index, and with one
		inBubble(t, config{Permits: math.MaxInt}, func(t *testing.T, c *coordinator) {
			type hold struct {
				keylock.Hold
				weight     int
				label      string
				unlockable bool
			}
			var held []hold
			rng := rand.New(rand.NewPCG(1, 1))
			for step := range 3000 {
				h := hold{weight: 1 + rng.IntN(3), label: []string{"", "a", "b"}[rng.IntN(3)], unlockable: rng.IntN(4) > 0}
				opts := []keylock.Option{keylock.Weight(h.weight), keylock.Label(h.label)}
				i := -1
				switch choice := rng.IntN(4); {
				case len(held) < holders && h.unlockable:
					h.Hold = mustLock(t, c, "k", opts...)
					held = append(held, h)
				case len(held) < holders:
					h.Hold = keylock.Must(c.LockAll(t.Context(), []string{"k"}, opts...))
					held = append(held, h)
				case choice == 0:
					i = rng.IntN(len(held))
					held[i].Release()
				case choice == 1:
					i = slices.IndexFunc(held, func(h hold) bool { return h.unlockable })
					require.Equal(t, i >= 0, c.Unlock("k"))
				default:
					i = slices.IndexFunc(held, func(o hold) bool {
						return o.unlockable && o.weight == h.weight && (h.label == "" || o.label == h.label)
					})
					require.Equal(t, i >= 0, c.UnlockAs("k", opts...))
				}
				if i >= 0 {
					held = slices.Delete(held, i, i+1)
				}
				require.True(t, slices.EqualFunc(held, c.Inspect("k").Holders, func(h hold, got keylock.TicketInfo) bool {
					return h.weight == got.Weight && h.label == got.Label
				}), "after step %d", step)
			}
			for _, h := range held {
				h.Release()
			}
		})
	}
}

func TestStrayUnlockAsFreesNoOtherMode(t *testing.T) {
	modes := []keylock.Option{{}, keylock.Weight(2), keylock.Shared(), keylock.Exclusive()}
	inBubble(t, config{Permits: 2, Explain: true}, func(t *testing.T, c *coordinator) {
		for i, held := range modes {
			mustLock(t, c, "k", held)
			for j, stray := range modes {
				assert.False(t, i != j && c.UnlockAs("k", stray), "mode %d freed mode %d", j, i)
			}
			assert.False(t, c.UnlockAs("k", keylock.Shared(), keylock.Exclusive()))
			assert.True(t, c.UnlockAs("k", held, keylock.Timeout(1), keylock.Priority(1)))
		}
	})
}

func TestDoValueReturnsWhatFnDid(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		partly := errors.New("partly")
		fn := func(context.Context) (int, error) { return 7, partly }
		check := func(want int, wantErr error) func(int, error) {
			return func(got int, err error) {
				t.Helper()
				require.ErrorIs(t, err, wantErr)
				assert.Equal(t, want, got)
			}
		}
		check(7, partly)(keylock.DoValue(t.Context(), c, "k", fn))
		defer mustLock(t, c, "k").Release()
		check(0, keylock.ErrBusy)(keylock.DoValue(t.Context(), c, "k", fn, keylock.NoWait()))
		check(0, keylock.ErrInvalid)(keylock.DoValue[string, int](t.Context(), c, "k", nil))
		check(0, keylock.ErrInvalid)(keylock.DoValue(t.Context(), nil, "k", fn))
	})
}
