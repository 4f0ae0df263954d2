package etcd

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/etcdlock"
)

func TestExplainNamesTheKeyAndItsHolders(t *testing.T) {
	s := newSite(t)
	c, other := s.process(config{Explain: true}), s.process(config{Name: "other"})
	lock(t, other, "k", keylock.Label("backup"))
	queue(t, other, "k")
	record, _ := s.recordWith("label", "backup")

	ctx, cancel := context.WithCancelCause(t.Context())
	before := c.Stats().Contended
	gaveUp := background(func() error { return c.DoAll(ctx, []string{"free", "k"}, nothing) })
	eventually(t, "a waiter", func() bool { return c.Stats().Contended > before })
	cancel(errors.New("the client left"))
	canceled := receive(t, gaveUp)
	require.ErrorContains(t, canceled, "the client left")

	for kind, err := range map[error]error{
		context.Canceled:   canceled,
		keylock.ErrBusy:    c.DoAll(t.Context(), []string{"free", "k"}, nothing, keylock.NoWait()),
		keylock.ErrTimeout: c.Do(t.Context(), "k", nothing, keylock.Timeout(50*time.Millisecond)),
	} {
		var e *keylock.WaitError
		require.ErrorAs(t, err, &e)
		require.ErrorIs(t, err, kind)
		require.ErrorContains(t, err, `held by "other: backup"`)
		assert.Equal(t, []any{"k", 1, 1, record}, []any{e.Key, e.NumHolders, e.NumWaiters, e.Holders[0].Record}, kind)
		assert.Positive(t, e.Waited)
	}
	assert.Equal(t, keylock.ErrBusy, other.Do(t.Context(), "k", nothing, keylock.NoWait()), "without Explain")
}

func TestExplainLabelsACallWithTheUsersLine(t *testing.T) {
	c := newSite(t).process(config{Name: "c", Explain: true})
	label := func(context.Context) (string, error) { return c.Inspect("k").Holders[0].Label, nil }
	_, _, line, _ := runtime.Caller(0)
	got := keylock.Must(keylock.DoValue(t.Context(), c, "k", label))
	assert.Equal(t, fmt.Sprint("c: etcd/explain_test.go:", line+1), got)
	assert.Equal(t, "c: mine", keylock.Must(keylock.DoValue(t.Context(), c, "k", label, keylock.Label("mine"))))
	defer keylock.Must(c.TryLock(t.Context(), "k")).Release()
	assert.Equal(t, fmt.Sprint("c: etcd/explain_test.go:", line+4), keylock.Must(label(nil)))
}

func TestObserveHearsOfEachKeyBeforeFn(t *testing.T) {
	s := newSite(t)
	type mark struct{}
	var heard []string
	c := s.process(config{Observe: func(ctx context.Context, w keylock.WaitInfo[string]) {
		if w.Key == "panics" {
			panic(w.Key)
		}
		assert.Positive(t, w.Waited)
		heard = append(heard, fmt.Sprintf("%v %s %s %v", ctx.Value(mark{}), w.Key, w.Label, w.Err))
	}})
	ctx := context.WithValue(t.Context(), mark{}, "mine")
	require.NoError(t, c.DoAll(ctx, []string{"a", "b", "a"}, func(context.Context) error {
		assert.Equal(t, []string{"mine a job <nil>", "mine b job <nil>"}, heard)
		return nil
	}, keylock.Label("job")))

	heard = nil
	lock(t, s.process(config{}), "b")
	require.ErrorIs(t, c.DoAll(ctx, []string{"a", "b"}, nothing, keylock.NoWait()), keylock.ErrBusy)
	require.ErrorIs(t, c.Do(ctx, "b", nothing, keylock.Weight(2)), keylock.ErrInvalid)
	brief, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	require.Equal(t, context.DeadlineExceeded, c.Do(brief, "b", nothing))
	assert.Equal(t, []string{"mine a  <nil>", "mine b  keylock: key is busy (keys[1])", "mine b  context deadline exceeded"}, heard)

	require.Panics(t, func() { _, _ = c.Lock(ctx, "panics") })
	s.awaitRecords(1)
}

func TestStatsShowAnOutage(t *testing.T) {
	t.Parallel()
	s := ownSite(t, 1)
	c := s.process(config{TTL: shortTTL, Explain: true})
	hold := lock(t, c, "k")
	s.cluster.Stop(0)
	var blocked []*pending
	for i := range 50 {
		blocked = append(blocked, start(t, c, fmt.Sprint(i)))
	}
	requireLost(t, hold)
	eventually(t, "the calls", func() bool { return c.Stats().Pending == 50 })
	stats := c.Stats()
	assert.EqualValues(t, 1, stats.Lost)
	assert.Positive(t, stats.OldestWait)
	assert.Greater(t, stats.OldestHold, stats.OldestWait)

	hold.Release()
	for _, p := range blocked {
		p.cancel()
		err := receive(t, p.result)
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorContains(t, err, "cause: ")
	}
	stats = c.Stats()
	assert.Equal(t, []any{0, uint64(50), time.Duration(0), time.Duration(0)}, []any{stats.Pending, stats.FailedWaitTime.Count, stats.OldestWait, stats.OldestHold})
}

func TestSnapshotRanksTheBusiestAndTheOldest(t *testing.T) {
	s := newSite(t)
	c, observer := s.process(config{}), s.process(config{})
	var want []string
	for i := range 200 { // several steps' worth
		want = append(want, fmt.Sprint(999-i))
		lock(t, c, want[i])
	}
	queue(t, c, want[150])
	eventually(t, "a look that starts following", func() bool { return observer.Inspect(want[150]).NumWaiters == 1 })

	keys := func(infos []keylock.KeyInfo[string]) (all []string) {
		for _, info := range infos {
			all = append(all, info.Key)
		}
		return all
	}
	busiest := append(append([]string{want[150]}, want[:150]...), want[151:]...)
	for _, c := range []*etcdlock.Coordinator{c, observer} {
		for _, n := range []int{1, 64, 65, 200, 1 << 30} {
			snap := c.Snapshot(n)
			assert.Equal(t, want[:min(n, 200)], keys(snap.Oldest))
			assert.Equal(t, busiest[:min(n, 200)], keys(snap.Busiest))
		}
	}
}

func TestPriorityIsRefused(t *testing.T) {
	c := newSite(t).process(config{})
	require.ErrorIs(t, c.Do(t.Context(), "k", nothing, keylock.Priority(-1)), keylock.ErrInvalid)
	require.NoError(t, c.Do(t.Context(), "k", nothing, keylock.Priority(0)))
}
