package keylock_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

func TestTicketsRunInOrderOfReserve(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		names := numbered(50)
		var tickets []keylock.Ticket
		for range names {
			tickets = append(tickets, mustReserve(t, c, "k"))
		}
		var order []string
		for i := len(names) - 1; i >= 0; i-- {
			startFunc(t, func(ctx context.Context) error {
				return tickets[i].Do(ctx, func(context.Context) error { order = append(order, names[i]); return nil })
			})
		}
		assert.Equal(t, names, order)
	})
}

func TestReserveReturnsWhatIsKnownAtOnce(t *testing.T) {
	inBubble(t, config{MaxWaiters: 1}, func(t *testing.T, c *coordinator) {
		defer mustReserve(t, c, "k").Cancel()
		defer mustReserve(t, c, "k").Cancel()
		for want, opt := range map[error]keylock.Option{
			keylock.ErrBusy: keylock.NoWait(), keylock.ErrTimeout: keylock.Timeout(0),
			keylock.ErrQueueFull: {}, keylock.ErrInvalid: keylock.Weight(2),
		} {
			ticket, err := c.Reserve("k", opt)
			require.ErrorIs(t, err, want)
			assert.Zero(t, ticket)
		}
	})
}

func TestTicketTimeoutRunsFromReserveUntilItsTurn(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		hold := mustLock(t, c, "k")
		short, long := mustReserve(t, c, "k", keylock.Timeout(time.Second)), mustReserve(t, c, "k", keylock.Timeout(time.Minute))
		time.Sleep(2 * time.Second)
		hold.Release()
		time.Sleep(time.Hour)
		requirePermits(t, c, "k", 0) // long holds it, unused
		start(t, short.Wait).failed(keylock.ErrTimeout)
		start(t, long.Wait).granted().Release()
	})
}

func TestTicketIsUsedOnce(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		used, canceled := mustReserve(t, c, "k"), mustReserve(t, c, "k")
		hold := start(t, used.Wait).granted()
		canceled.Cancel()
		next := mustReserve(t, c, "k") // may reuse their insides
		waiter := start(t, mustReserve(t, c, "k").Wait)

		for _, stale := range []keylock.Ticket{used, canceled, {}} {
			start(t, stale.Wait).failed(keylock.ErrInvalid)
			require.ErrorIs(t, stale.Do(t.Context(), nothing), keylock.ErrInvalid)
			stale.Cancel()
		}
		assert.Equal(t, 2, c.Inspect("k").NumWaiters)

		waiting := start(t, next.Wait)
		next.Cancel() // too late
		hold.Release()
		waiting.granted().Release()
		waiter.granted().Release()
	})
}

func TestFailedTicketGivesItsPlaceUp(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		granted, queued, misused := mustReserve(t, c, "k"), mustReserve(t, c, "k"), mustReserve(t, c, "k")
		last := startLock(t, c, "k")
		require.ErrorIs(t, queued.Do(ended, nothing), context.Canceled)
		require.ErrorIs(t, granted.Do(ended, nothing), context.Canceled)
		require.ErrorIs(t, misused.Do(t.Context(), nil), keylock.ErrInvalid)
		last.granted().Release()
	})
}

func TestWaitAfterCloseFreesAnUnusedGrant(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		granted, queued := mustReserve(t, c, "k"), mustReserve(t, c, "k")
		c.Close()
		start(t, queued.Wait).failed(keylock.ErrClosed)
		assert.True(t, c.IsInUse("k"))
		start(t, granted.Wait).failed(keylock.ErrClosed)
	})
}

func TestCancelRacesWait(t *testing.T) {
	onThreads(t, config{}, func(t *testing.T, c *coordinator) {
		for range 2000 {
			ticket := mustReserve(t, c, "k", keylock.NoWait())
			var wg sync.WaitGroup
			wg.Go(ticket.Cancel)
			if err := ticket.Do(t.Context(), nothing); err != nil {
				require.ErrorIs(t, err, keylock.ErrInvalid)
			}
			wg.Wait()
		}
	})
}
