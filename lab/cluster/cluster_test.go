package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock/lab/internal/redisserver"
)

func TestMain(m *testing.M) {
	if os.Getenv(workerVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestOthersTakeOverAndNoMoneyIsLost(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), false, nil, &out))
	assert.Contains(t, out.String(), "its lease has run out")
	assert.Contains(t, out.String(), "The accounts hold 6000")
}

func TestNoMoneyIsLostWhenRedisRestarts(t *testing.T) {
	if _, err := redisserver.Program(); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	var out strings.Builder
	require.NoError(t, run(t.Context(), true, nil, &out))
	assert.Regexp(t, `(?s)its lease has run out.*it grants again.*The accounts hold 6000`, out.String())
}

func TestLocksMayBeInProcess(t *testing.T) {
	locks, closeLocks, err := openLocks("", "")
	require.NoError(t, err)
	hold, err := locks.Lock(t.Context(), "k")
	require.NoError(t, err)
	hold.Release()
	require.NoError(t, closeLocks(t.Context()))
	_, _, err = openLocks("zookeeper://", "")
	assert.ErrorContains(t, err, "zookeeper")
}
