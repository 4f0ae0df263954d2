package etcd

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/etcdlock"
)

func TestNormalizeMakesOneKey(t *testing.T) {
	s := newSite(t)
	cfg := config{Normalize: strings.ToLower, PermitsFor: func(key string) int {
		assert.Equal(t, strings.ToLower(key), key, "PermitsFor gets the normalized key")
		return 1
	}}
	a, b := s.process(cfg), s.process(cfg)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, a.DoAll(ctx, []string{"Key", "KEY", "Other"}, func(ctx context.Context) error {
		requireBusy(t, b, "kEy")
		requireBusy(t, s.process(config{}), "key") // the record has the normalized key
		assert.True(t, keylock.Must(b.IsInUse(ctx, "KEy")))
		assert.Equal(t, 2, keylock.Must(b.Count(ctx)))
		info := b.Inspect("keY")
		assert.Equal(t, []any{"key", 1}, []any{info.Key, info.NumHolders})
		for _, spelling := range []string{"Key", "KEY", "key", "kEY"} {
			token, found := etcdlock.Token(ctx, spelling)
			assert.True(t, found && token > 0, "the token of %s", spelling)
		}
		return nil
	}))
}

func TestNormalizeIsAppliedOnce(t *testing.T) {
	c := newSite(t).process(config{Normalize: func(key string) string { return "tenant/" + key }})
	hold := lock(t, c, "k")
	requireBusy(t, c, "k")
	info := c.Inspect("k")
	assert.Equal(t, []any{"tenant/k", 1}, []any{info.Key, info.NumHolders})
	token, _ := etcdlock.Token(hold.Context(), "k")
	assert.Equal(t, hold.Token(), token)
}

func TestLimitsAndIndexesAfterNormalize(t *testing.T) {
	c := newSite(t).process(config{Normalize: strings.TrimSpace})
	spellings := make([]string, 1025)
	for i := range spellings {
		spellings[i] = "k" + strings.Repeat(" ", i)
	}
	require.NoError(t, c.DoAll(t.Context(), spellings, nothing), "they are one key of one byte")

	lock(t, c, "held")
	err := c.DoAll(t.Context(), []string{"a", " a", " held"}, nothing, keylock.NoWait())
	require.ErrorIs(t, err, keylock.ErrBusy)
	require.ErrorContains(t, err, "(keys[2])")
}

func TestPanicInNormalizeReachesOnlyItsCaller(t *testing.T) {
	c := newSite(t).process(config{Normalize: func(key string) string { return key[:1] }})
	hold := lock(t, c, "k")
	assert.Panics(t, func() { _ = c.DoAll(t.Context(), []string{"a", ""}, nothing) })
	assert.Panics(t, func() { c.Inspect("") })
	lock(t, c, "a", keylock.NoWait())
	require.NoError(t, context.Cause(hold.Context()))
}
