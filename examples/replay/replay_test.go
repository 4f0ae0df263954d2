package main

import (
	"context"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestGroupAgreesWithTheLoop(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, compare(t.Context(), &out, newLog(1, 500), 2*time.Millisecond, byGroup))
		assert.Contains(t, out.String(), "added delay of 2ms")
		assert.Regexp(t, `loop: +1\.000 s, [1-9]\d+ overdrafts refused, balances add up to 20000`, out.String())
		assert.Contains(t, out.String(), "is the same")
		assert.Regexp(t, `Speed-up: \d\d\.\d times`, out.String())
	})
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestSeedPicksTheLog(t *testing.T) {
	assert.Equal(t, newLog(1, 20), newLog(1, 20))
	assert.NotEqual(t, newLog(1, 20), newLog(2, 20))
}

func TestDifferenceIsCaught(t *testing.T) {
	log := []transfer{{0, 1, 2, 60}, {1, 1, 2, 60}, {2, 3, 4, 5}}
	for want, wrong := range map[string][]transfer{
		"transfer 0 differs": {log[1], log[0], log[2]}, // with the same balances
		"account 3 differs":  log[:2],                  // with the same refusals
	} {
		var out strings.Builder
		err := compare(t.Context(), &out, log, 0, func(ctx context.Context, l *ledger, _ []transfer) error {
			return byGroup(ctx, l, wrong)
		})
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, out.String(), "the same")
	}
}

func TestFailureEndsTheReplay(t *testing.T) {
	log := slices.Repeat([]transfer{{0, 1, numAccounts, 5}}, 10_000) // no such account
	_, err := replay(t.Context(), log, 0, byGroup)
	assert.ErrorIs(t, err, fs.ErrNotExist)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, compare(ctx, io.Discard, newLog(1, 5), 0, byGroup), context.Canceled)
}
