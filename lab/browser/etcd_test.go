package browser

import (
	"context"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/dashboard"
	"github.com/keylock/keylock/etcdlock"
	"github.com/keylock/keylock/lab/internal/embedded"
)

func startEtcd(t *testing.T) (*embedded.Cluster, *clientv3.Client) {
	cluster := keylock.Must(embedded.Start(1))
	t.Cleanup(cluster.Close)
	client := keylock.Must(clientv3.New(embedded.ClientConfig(cluster.Endpoints)))
	t.Cleanup(func() { _ = client.Close() })
	return cluster, client
}

func process(t *testing.T, client *clientv3.Client, name string, ttl time.Duration) *etcdlock.Coordinator {
	locks := keylock.Must(etcdlock.New(client, etcdlock.Config{Name: name, TTL: ttl}))
	t.Cleanup(func() { _ = locks.Close(t.Context()) })
	return locks
}

func TestAHoldOnEtcdShowsTheRecordThatEvictsIt(t *testing.T) {
	_, client := startEtcd(t)
	here, there := process(t, client, "web", time.Minute), process(t, client, "batch", time.Minute)
	stuck := keylock.Must(there.Lock(t.Context(), "acct-7", keylock.Label("backup")))
	defer stuck.Release()
	paid := make(chan error, 1)
	go func() {
		paid <- here.Do(t.Context(), "acct-7", func(context.Context) error { return nil }, keylock.Label("pay"))
	}()

	p := show(t, dashboard.Handler(here, dashboard.Config[string]{}))
	p.lookUp("acct-7")
	p.shows("#lookup", `batch: backup .* record /keylock/#/q/.* 1\. web: pay`)
	p.shows("#oldest", "acct-7 batch: backup record /keylock/#/q/")
	p.shoot("etcd")
	p.do(chromedp.EmulateViewport(360, 900))
	assert.True(t, eval[bool](p, "document.documentElement.scrollWidth <= innerWidth"), "it fits a phone")
	p.shoot("etcd-phone")

	p.click("#lookup .record code") // one click selects it all
	answer, err := client.Delete(t.Context(), eval[string](p, selected))
	require.NoError(t, err)
	require.EqualValues(t, 1, answer.Deleted)
	require.NoError(t, <-paid)
	p.shows("#lookup", "^acct-7 Free")
}

func TestEtcdBeforeFirstContactAndOutOfDate(t *testing.T) {
	cluster, client := startEtcd(t)
	defer keylock.Must(process(t, client, "batch", time.Hour).Lock(t.Context(), "held")).Release()
	cluster.Stop(0)

	p := show(t, dashboard.Handler(process(t, client, "web", 2*time.Second), dashboard.Config[string]{}))
	p.shows("#status", "No data yet")
	p.lookUp("held")
	p.shows("#lookup", "has not reached its store")
	assert.NotRegexp(t, "Free|No key is in use", p.text("main"))
	p.shoot("etcd-unreached")

	require.NoError(t, cluster.Restart(0))
	p.shows("#lookup", "^held .* batch")
	p.lookUp("other")
	p.shows("#lookup", "^other Free")

	cluster.Stop(0)
	p.shows("#status", "Out of date")
	assert.Regexp(t, `has not heard from its store since \d`, p.text("#problem"))
	assert.Regexp(t, `^other Not known now\. It was free at \d`, p.text("#lookup"))
	assert.Regexp(t, "^held .* batch 1 permit at least ", p.text("#keys"))
	p.shoot("etcd-out-of-date")

	require.NoError(t, cluster.Restart(0))
	p.shows("#lookup", "^other Free")
}
