package keylock_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keylock/keylock"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	config      = keylock.Config[string]
	coordinator = keylock.Coordinator[string]
)

func nothing(context.Context) error { return nil }

type scenario func(*testing.T, *coordinator)

// onThreads runs test on the real clock, with one owner and with several.
func onThreads(t *testing.T, cfg config, test scenario) {
	t.Helper()
	withOwners(t, cfg, test, func(t *testing.T, body func(*testing.T)) { body(t) })
}

// inBubble runs test on a fake clock, with one owner and with several.
func inBubble(t *testing.T, cfg config, test scenario) {
	t.Helper()
	withOwners(t, cfg, test, synctest.Test)
}

// withOwners also checks that test leaves no key and no goroutine behind.
func withOwners(t *testing.T, cfg config, test scenario, run func(*testing.T, func(*testing.T))) {
	t.Helper()
	shards := []int{1, 4}
	if cfg.DetectDeadlocks {
		shards = shards[:1]
	}
	for _, cfg.Shards = range shards {
		t.Run(fmt.Sprint("shards=", cfg.Shards), func(t *testing.T) {
			defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
			run(t, func(t *testing.T) {
				c := keylock.Must(keylock.New(cfg))
				test(t, c)
				requireClean(t, c)
			})
		})
	}
}

func requireClean[K comparable](t *testing.T, c *keylock.Coordinator[K]) {
	t.Helper()
	s := c.Stats()
	require.Equal(t, [3]int{}, [3]int{s.Keys, s.Holders, s.Waiters}, "keys, holders and waiters left")
}

// requirePermits checks that exactly n permits of key can be taken.
func requirePermits(t *testing.T, c *coordinator, key string, n int) {
	t.Helper()
	for range n {
		defer mustLock(t, c, key, keylock.NoWait()).Release()
	}
	_, err := c.TryLock(key)
	require.ErrorIs(t, err, keylock.ErrBusy)
}

func mustLock[K comparable](t *testing.T, c *keylock.Coordinator[K], key K, opts ...keylock.Option) keylock.Hold {
	t.Helper()
	hold, err := c.Lock(t.Context(), key, opts...)
	require.NoError(t, err)
	return hold
}

func mustReserve[K comparable](t *testing.T, c *keylock.Coordinator[K], key K, opts ...keylock.Option) keylock.Ticket {
	t.Helper()
	ticket, err := c.Reserve(key, opts...)
	require.NoError(t, err)
	return ticket
}

// A pending is a blocking call made in the background of a bubble.
type pending struct {
	t      *testing.T
	cancel context.CancelFunc
	done   chan struct{}
	hold   keylock.Hold
	err    error
}

// start returns once call has finished or is blocked.
func start(t *testing.T, call func(context.Context) (keylock.Hold, error)) *pending {
	ctx, cancel := context.WithCancel(t.Context())
	p := &pending{t: t, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.hold, p.err = call(ctx)
	}()
	synctest.Wait()
	return p
}

func startLock(t *testing.T, c *coordinator, key string, opts ...keylock.Option) *pending {
	return start(t, func(ctx context.Context) (keylock.Hold, error) { return c.Lock(ctx, key, opts...) })
}

func startLockAll(t *testing.T, c *coordinator, keys []string, opts ...keylock.Option) *pending {
	return start(t, func(ctx context.Context) (keylock.Hold, error) { return c.LockAll(ctx, keys, opts...) })
}

func startFunc(t *testing.T, call func(context.Context) error) *pending {
	return start(t, func(ctx context.Context) (keylock.Hold, error) { return keylock.Hold{}, call(ctx) })
}

func (p *pending) finished() bool {
	synctest.Wait()
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *pending) waits() {
	p.t.Helper()
	require.False(p.t, p.finished(), "should still wait")
}

func (p *pending) granted() keylock.Hold {
	p.t.Helper()
	p.failed(nil)
	return p.hold
}

func (p *pending) failed(want error) {
	p.t.Helper()
	require.True(p.t, p.finished(), "should have returned")
	require.ErrorIs(p.t, p.err, want)
	if want != nil {
		require.Zero(p.t, p.hold)
	}
}

func labels(infos []keylock.TicketInfo) []string {
	var all []string
	for _, info := range infos {
		all = append(all, info.Label)
	}
	return all
}

func numbered(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint("k", i)
	}
	return keys
}
