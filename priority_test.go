package keylock_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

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
