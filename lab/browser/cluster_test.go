package browser

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/dashboard"
	"github.com/keylock/keylock/lab/internal/redisserver"
	"github.com/keylock/keylock/redislock"
)

func TestAClustersListsSayWhatIsSo(t *testing.T) {
	_, client := startEtcd(t)
	here, there := process(t, client, "web", 120*time.Second), process(t, client, "batch", time.Minute)
	keys := make([]string, 301)
	for i := range keys {
		keys[i] = fmt.Sprint(i)
	}
	theirs := keylock.Must(there.LockAll(t.Context(), keys))
	p := show(t, dashboard.Handler(here, dashboard.Config[string]{}))
	p.intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) { // as just before the next beat
		w.Header().Set("Date", time.Now().Add(23*time.Second).UTC().Format(http.TimeFormat))
		next.ServeHTTP(w, r)
	})
	p.shows("#more", "^251 more keys in use")
	p.refreshed()
	assert.Equal(t, "Live", p.text("#status"))

	theirs.Release()
	mine := keylock.Must(here.Lock(t.Context(), "mine"))
	defer mine.Release()
	keylock.Must(client.Delete(t.Context(), here.Inspect("mine").Holders[0].Record))
	p.shows("#lost", "^1$")
	p.shows("#keys", "^No key is in use")
}

func TestRedisClosedHeldElsewhereAndOutOfDate(t *testing.T) {
	if _, err := redisserver.Program(); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	server := keylock.Must(redisserver.Start("", redisserver.Plain))
	defer server.Close()
	here := keylock.Must(redislock.New(server.Admin, redislock.Config{Name: "web", TTL: 6 * time.Second}))
	there := keylock.Must(redislock.New(server.Admin, redislock.Config{Name: "batch", TTL: 6 * time.Second}))
	ctx, cancel := context.WithCancel(t.Context())
	defer func() { cancel(); _, _ = here.Close(ctx), there.Close(ctx) }()

	p := show(t, dashboard.Handler(here, dashboard.Config[string]{}))
	require.NoError(t, server.Admin.FlushAll(ctx).Err()) // so that the wait begins now
	go func() { _ = there.Do(ctx, "acct-7", hang, keylock.Label("backup")) }()
	p.shows("#problem", `nothing is granted for another \d s`)
	p.shows("#keys", `^acct-7 Not granted yet Nobody holds it yet .* 1\. batch: backup`)
	assert.Equal(t, "Not granting yet", p.text("#status"))
	p.shoot("redis-closed")
	p.shows("#oldest", `acct-7 batch: backup record \w+:\d`)
	p.shows("#status", "Live")
	p.shootEveryWay("redis")

	server.Kill()
	p.lookUp("other")
	p.shows("#lookup", "the store did not answer")
	p.shows("#status", "Out of date")
	assert.Regexp(t, "^acct-7 .* batch", p.text("#keys"))
}
