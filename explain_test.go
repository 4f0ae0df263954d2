package keylock_test

import (
	"context"
	"errors"
	"fmt"
	"path"
	"runtime"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

var explaining = config{Explain: true}

func waitError(t *testing.T, err error) *keylock.WaitError {
	t.Helper()
	var e *keylock.WaitError
	require.ErrorAs(t, err, &e)
	return e
}

func TestWaitErrorIsTheMomentOfFailure(t *testing.T) {
	inBubble(t, explaining, func(t *testing.T, c *coordinator) {
		began, hold := time.Now(), mustLock(t, c, "acct-7", keylock.Label("nightly backup"))
		time.Sleep(time.Minute)
		ticket, other := mustReserve(t, c, "acct-7", keylock.Timeout(2*time.Second)), startLock(t, c, "acct-7")
		time.Sleep(time.Hour)
		hold.Release()
		defer other.granted().Release()

		err := ticket.Do(t.Context(), nothing)
		time.Sleep(time.Hour)
		require.EqualError(t, err, `keylock: timed out waiting for key "acct-7" after 2s: held by "nightly backup" for 1m2s, 1 other waiting`)
		require.ErrorIs(t, err, keylock.ErrTimeout)
		e := waitError(t, err)
		assert.Equal(t, []any{keylock.ErrTimeout, "acct-7", 2 * time.Second, 1, 1}, []any{e.Err, e.Key, e.Waited, e.NumHolders, e.NumWaiters})
		assert.Equal(t, []keylock.TicketInfo{{Request: keylock.Request{Weight: 1, Label: "nightly backup"}, Since: began}}, e.Holders)
	})
}

func TestEveryRefusalIsExplained(t *testing.T) {
	cfg := config{Explain: true, MaxWaiters: 1, Normalize: strings.ToLower}
	inBubble(t, cfg, func(t *testing.T, c *coordinator) {
		defer mustLock(t, c, "k", keylock.Label("a")).Release()
		defer mustLock(t, c, "full", keylock.Label("b")).Release()
		defer mustReserve(t, c, "full", keylock.Label("next")).Cancel()
		soon := func(cause error) context.Context {
			ctx, cancel := context.WithTimeoutCause(t.Context(), 1500*time.Millisecond, cause)
			t.Cleanup(cancel)
			return ctx
		}
		check := func(err, want error, text string) {
			t.Helper()
			require.ErrorIs(t, waitError(t, err).Err, want)
			require.EqualError(t, err, "keylock: "+text)
		}
		check(c.Do(t.Context(), "K", nothing, keylock.NoWait()), keylock.ErrBusy, `key "k" is busy: held by "a" for 0s`)
		check(c.Do(t.Context(), "full", nothing), keylock.ErrQueueFull, `too many waiters for key "full": held by "b" for 0s, behind "next", 1 other waiting`)
		check(c.DoAll(t.Context(), []string{"free", "K"}, nothing, keylock.Timeout(0)), keylock.ErrTimeout,
			`timed out waiting for key "k" after 0s (keys[1]): held by "a" for 0s`)
		check(c.Do(soon(nil), "k", nothing), context.DeadlineExceeded,
			`gave up waiting for key "k" after 1.5s (context deadline exceeded): held by "a" for 1.5s`)
		check(c.DoAll(soon(errors.New("budget spent")), []string{"free", "k"}, nothing), context.DeadlineExceeded,
			`gave up waiting for key "k" after 1.5s (context deadline exceeded) (cause: budget spent): held by "a" for 3s`)
	})
}

func TestOnlyFailuresInALineAreExplained(t *testing.T) {
	inBubble(t, explaining, func(t *testing.T, c *coordinator) {
		defer mustLock(t, c, "k").Release()
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		assert.Equal(t, context.Canceled, c.Do(ended, "k", nothing))
		waiter := startLock(t, c, "k")
		c.Close()
		waiter.failed(keylock.ErrClosed)
		assert.Same(t, keylock.ErrClosed, waiter.err)
	})
	inBubble(t, config{}, func(t *testing.T, c *coordinator) {
		defer mustLock(t, c, "k").Release()
		assert.Same(t, keylock.ErrTimeout, c.Do(t.Context(), "k", nothing, keylock.Timeout(time.Second)))
		assert.Empty(t, c.Inspect("k").Holders[0].Label)
	})
}

func TestWaitErrorTextIsBoundedAndStaysText(t *testing.T) {
	inBubble(t, explaining, func(t *testing.T, c *coordinator) {
		huge := strings.Repeat("é\n", 1<<16)
		for range 200 {
			defer mustLock(t, c, huge, keylock.Shared(), keylock.Label(huge)).Release()
		}
		defer mustReserve(t, c, huge).Cancel()
		defer mustReserve(t, c, huge).Cancel()
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, errors.New(strings.Repeat("why", 1<<16)))
		defer cancel()
		err := c.Do(ctx, huge, nothing)
		assert.Less(t, len(err.Error()), 1500)
		assert.NotContains(t, err.Error(), "\n")
		assert.Regexp(t, `…" for 1s, 197 others holding, behind \S+, 2 others waiting`, err.Error())
		assert.Len(t, waitError(t, err).Holders, 3)
	})
}

func TestWaitErrorKeepsNoBorrowedKey(t *testing.T) {
	inBubble(t, explaining, func(t *testing.T, c *coordinator) {
		defer mustLock(t, c, "key").Release()
		buf := []byte("key")
		_, err := c.TryLock(unsafe.String(&buf[0], len(buf)))
		copy(buf, "xxx")
		assert.Equal(t, "key", waitError(t, err).Key)
	})
}

func TestWaitErrorOfAnotherDoer(t *testing.T) {
	inBubble(t, config{}, func(t *testing.T, _ *coordinator) {
		literal := keylock.WaitError{
			Err: keylock.ErrTimeout, Key: 7, Waited: 12_345_678, NumHolders: 1, Holders: []keylock.TicketInfo{{Since: time.Now()}},
		}
		fixed := keylock.NewWaitError(literal, errors.New("no leader"))
		time.Sleep(time.Second)
		require.EqualError(t, fixed, `keylock: timed out waiting for key "7" after 12.3ms (cause: no leader): held by an unlabelled call for 0s`)
		require.EqualError(t, &literal, `keylock: timed out waiting for key "7" after 12.3ms: held by an unlabelled call for 1s`)
	})
}

func TestExplainLabelsWithTheCallersLine(t *testing.T) {
	inBubble(t, explaining, func(t *testing.T, c *coordinator) {
		ctx, keys := t.Context(), []string{"k", "j"}
		var want, got string
		here := func() keylock.Option { // an option, so that it is on the line of the call
			_, file, line, _ := runtime.Caller(1)
			want = fmt.Sprintf("%s/explain_test.go:%d", path.Base(path.Dir(file)), line)
			return keylock.Option{}
		}
		look := func(context.Context) error { got = c.Inspect("k").Holders[0].Label; return nil }
		value := func(ctx context.Context) (int, error) { return 0, look(ctx) }
		held := func(hold keylock.Hold, err error) error { defer hold.Release(); return errors.Join(err, look(ctx)) }
		group := func() *keylock.Group[string] { return keylock.Must(c.Group(ctx, keylock.GroupConfig{})) }
		for name, call := range map[string]func() error{
			"Do":      func() error { return c.Do(ctx, "k", look, here()) },
			"DoAll":   func() error { return c.DoAll(ctx, keys, look, here()) },
			"DoValue": func() error { _, err := keylock.DoValue(ctx, c, "k", value, here()); return err },
			"Lock":    func() error { return held(c.Lock(ctx, "k", here())) },
			"LockAll": func() error { return held(c.LockAll(ctx, keys, here())) },
			"TryLock": func() error { return held(c.TryLock("k", here())) },
			"Reserve": func() error { return keylock.Must(c.Reserve("k", here())).Do(ctx, look) },
			"Go":      func() error { g := group(); return errors.Join(g.Go("k", look, here()), g.Wait()) },
			"GoAll":   func() error { g := group(); return errors.Join(g.GoAll(keys, look, here()), g.Wait()) },
			"by name": func() error { want = "mine"; return c.Do(ctx, "k", look, keylock.Label(want)) },
		} {
			require.NoError(t, call(), name)
			assert.Equal(t, want, got, name)
		}
	})
}

func TestDeadlockReportNamesCallSites(t *testing.T) {
	inBubble(t, config{Explain: true, DetectDeadlocks: true}, func(t *testing.T, c *coordinator) {
		err := c.Do(t.Context(), "k", func(ctx context.Context) error { return c.Do(ctx, "k", nothing) })
		require.ErrorIs(t, err, keylock.ErrDeadlock)
		assert.Regexp(t, `explain_test.go:\d+" waits for key "k", held by ".*explain_test.go:\d+"`, err.Error())
	})
}

func TestNamingAKeyFollowsNoPointer(t *testing.T) {
	type account struct{ balances map[string]string }
	type nested struct{ of [1]any }
	guarded := &account{map[string]string{"secret": "secret"}}
	for _, key := range []any{guarded, nested{[1]any{guarded}}, &[1]string{"secret"}} {
		c := keylock.Must(keylock.New(keylock.Config[any]{Explain: true, DetectDeadlocks: true}))
		require.NoError(t, c.Do(t.Context(), key, func(ctx context.Context) error {
			for _, err := range []error{c.Do(ctx, key, nothing, keylock.NoWait()), c.Do(ctx, key, nothing)} {
				assert.ErrorContains(t, err, "0x")
				assert.NotContains(t, err.Error(), "secret")
			}
			return nil
		}))
	}
}

func TestWaitErrorNamesTheWaitersAhead(t *testing.T) {
	inBubble(t, explaining, func(t *testing.T, c *coordinator) {
		defer mustLock(t, c, "k", keylock.Shared(), keylock.Label("reader")).Release()
		defer mustReserve(t, c, "k", keylock.Label("writer")).Cancel()
		late := mustReserve(t, c, "k", keylock.Shared(), keylock.Timeout(time.Second))
		defer mustReserve(t, c, "k", keylock.Label("behind")).Cancel()
		err := late.Do(t.Context(), nothing)
		assert.EqualError(t, err, `keylock: timed out waiting for key "k" after 1s: held by "reader" for 1s, behind "writer", 2 others waiting`)
		assert.Equal(t, []string{"writer"}, labels(waitError(t, err).Waiters))

		_, err = c.TryLock("k")
		assert.Equal(t, []string{"writer", "behind"}, labels(waitError(t, err).Waiters))
		_, err = c.TryLock("k", keylock.Priority(1))
		assert.Empty(t, waitError(t, err).Waiters)
	})
}
