package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

func TestWatchedStreamShowsKeysThatAreDown(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	printed, out := io.Pipe()
	go func() { out.CloseWithError(watch(ctx, out, "127.0.0.1:0", 1, 0)) }()
	lines := bufio.NewScanner(printed)
	for range 2 {
		require.True(t, lines.Scan())
	}
	url := strings.TrimPrefix(lines.Text(), "Dashboard: ") + "?format=json"
	defer http.DefaultClient.CloseIdleConnections()
	require.Eventually(t, func() bool {
		answer, err := http.Get(url)
		if err != nil {
			return false
		}
		defer answer.Body.Close()
		return strings.Contains(string(keylock.Must(io.ReadAll(answer.Body))), `"task":"retrying","group":"transfers"`)
	}, time.Minute, 10*time.Millisecond)
	stop()
	require.True(t, lines.Scan(), lines.Err())
	assert.Regexp(t, `[1-9]\d* retries; [1-9]\d* were dropped`, lines.Text())
	assert.Error(t, watch(ctx, io.Discard, "no port", 1, 0))
}
