package etcdlock

import (
	"cmp"
	"context"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/cluster"
	"github.com/keylock/keylock/etcdlock/internal/view"
)

// A Coordinator grants keys in the order in which etcd commits the requests of all
// processes. Make one with [New], share it between goroutines, and [Coordinator.Close] it.
type Coordinator struct{ c *cluster.Coordinator }

var _ keylock.Doer[string] = (*Coordinator)(nil)

// New checks cfg and returns a coordinator. The first call that needs etcd connects.
func New(client *clientv3.Client, cfg Config) (*Coordinator, error) {
	switch {
	case client == nil:
		return nil, invalid("client is nil")
	case client.KV == nil || client.Watcher == nil || client.Lease == nil:
		return nil, invalid("client lacks its KV, Watcher or Lease")
	case len(cfg.Prefix) > maxPrefixBytes:
		return nil, invalid("Config.Prefix has %d bytes, want at most %d", len(cfg.Prefix), maxPrefixBytes)
	case strings.Contains(cfg.Prefix, "#") || strings.HasSuffix(cfg.Prefix, "/"):
		return nil, invalid("Config.Prefix is %q, but must neither contain # nor end in /", cfg.Prefix)
	}
	c, err := cluster.New(&backend{client: client, prefix: view.Prefix(cmp.Or(cfg.Prefix, "/keylock"))}, cluster.Config{
		TTL: cfg.TTL, Margin: cfg.Margin, Name: cfg.Name, Permits: cfg.Permits, PermitsFor: cfg.PermitsFor,
		Normalize: cfg.Normalize, Explain: cfg.Explain, Observe: cfg.Observe, AwaitRelease: cfg.AwaitRelease,
	})
	if err != nil {
		return nil, err
	}
	return &Coordinator{c}, nil
}

// Cluster returns the same coordinator as a keylock.Locker, with Unlock and UnlockAs.
func (c *Coordinator) Cluster() *cluster.Coordinator { return c.c }

// Do is [cluster.Coordinator.Do].
func (c *Coordinator) Do(ctx context.Context, key string, fn func(context.Context) error, opts ...keylock.Option) error {
	return c.c.Do(ctx, key, fn, opts...)
}

// DoAll is [cluster.Coordinator.DoAll].
func (c *Coordinator) DoAll(ctx context.Context, keys []string, fn func(context.Context) error, opts ...keylock.Option) error {
	return c.c.DoAll(ctx, keys, fn, opts...)
}

// Lock is [cluster.Coordinator.Lock].
func (c *Coordinator) Lock(ctx context.Context, key string, opts ...keylock.Option) (Hold, error) {
	return wrap(c.c.Lock(ctx, key, opts...))
}

// LockAll is [cluster.Coordinator.LockAll].
func (c *Coordinator) LockAll(ctx context.Context, keys []string, opts ...keylock.Option) (Hold, error) {
	return wrap(c.c.LockAll(ctx, keys, opts...))
}

// TryLock is [cluster.Coordinator.TryLock].
func (c *Coordinator) TryLock(ctx context.Context, key string, opts ...keylock.Option) (Hold, error) {
	return wrap(c.c.TryLock(ctx, key, opts...))
}

// IsInUse is [cluster.Coordinator.IsInUse]. It reads every record under the prefix; for
// frequent looks use [Coordinator.Inspect].
func (c *Coordinator) IsInUse(ctx context.Context, key string) (bool, error) {
	return c.c.IsInUse(ctx, key)
}

// Count is [cluster.Coordinator.Count], at the cost of [Coordinator.IsInUse].
func (c *Coordinator) Count(ctx context.Context) (int, error) { return c.c.Count(ctx) }

// Stats is [cluster.Coordinator.Stats].
func (c *Coordinator) Stats() keylock.Stats { return c.c.Stats() }

// Inspect is [cluster.Coordinator.Inspect], as last seen. Before the first contact every key looks free.
func (c *Coordinator) Inspect(key string) keylock.KeyInfo[string] { return c.c.Inspect(key) }

// Snapshot is [cluster.Coordinator.Snapshot]. It never waits for etcd, and starts following
// it if need be. Records carry no time, so Since is when this process first saw that state.
func (c *Coordinator) Snapshot(maxKeys int) keylock.Snapshot[string] { return c.c.Snapshot(maxKeys) }

// Close is [cluster.Coordinator.Close].
func (c *Coordinator) Close(ctx context.Context) error { return c.c.Close(ctx) }
