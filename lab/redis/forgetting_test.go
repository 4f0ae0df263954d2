package redis

// Redis loses data, in each of the ways that it can.

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/cluster"
	"github.com/keylock/keylock/lab/internal/redisserver"
)

var guarded = config{TTL: shortTTL}

func TestFirstUseWaitsAndSaysWhy(t *testing.T) {
	t.Parallel()
	s, start := newSite(t), time.Now()
	c := s.on(s.client(redis.Options{}), guarded)
	ctx, cancel := context.WithTimeout(t.Context(), shortTTL/3)
	defer cancel()
	for _, try := range []struct{ err, want error }{
		{c.Do(t.Context(), "k", nothing, keylock.NoWait()), keylock.ErrBusy},
		{c.Do(t.Context(), "k", nothing, keylock.Timeout(100*time.Millisecond)), keylock.ErrTimeout},
		{c.Do(ctx, "k", nothing), context.DeadlineExceeded},
	} {
		require.ErrorIs(t, try.err, try.want)
		require.ErrorIs(t, try.err, keylock.ErrUnavailable)
		assert.Regexp(t, `for another \d.*s, because Redis is new`, try.err.Error())
	}
	assert.True(t, c.Snapshot(1).ClosedUntil.After(start))
	lock(t, c, "k")
	assert.Greater(t, time.Since(start), shortTTL-time.Millisecond)
	assert.Zero(t, c.Snapshot(1).ClosedUntil)
}

// requireToldFirst takes old's key through next.
func requireToldFirst(t *testing.T, old keylock.Hold, next *cluster.Coordinator) {
	t.Helper()
	hold := lock(t, next, "k")
	require.Equal(t, keylock.ErrLost, context.Cause(old.Context()), "two holders")
	require.Greater(t, hold.Token(), old.Token())
}

// replicate returns a replica of s, and the cable that it is fed by.
func (s *site) replicate() (*site, *cable) {
	feed, replica := newCable(s.t, s.Addr), newSite(s.t)
	replica.do("REPLICAOF", "127.0.0.1", strings.Split(feed.addr, ":")[1])
	replica.awaitInfo("master_link_status:up")
	return replica, feed
}

func (s *site) awaitInfo(line string) {
	eventually(s.t, line, func() bool { return strings.Contains(s.Admin.Info(s.t.Context(), "replication").Val(), line) })
}

func (s *site) awaitCopy(on *site) {
	mark := fmt.Sprint(time.Now().UnixNano())
	s.do("SET", "mark", mark)
	eventually(s.t, "the replica", func() bool { return on.Admin.Get(s.t.Context(), "mark").Val() == mark })
}

// Each loss is armed before the hold is taken, and returns where Redis is afterwards.
var losses = map[string]func(*site) (strike func() *site){
	"flush": func(s *site) func() *site { return func() *site { s.do("FLUSHALL"); return s } },
	"restart empty": func(s *site) func() *site {
		return func() *site { require.NoError(s.t, s.Restart()); return s }
	},
	"restart from an old file": func(s *site) func() *site {
		s.do("SAVE")
		return func() *site { require.NoError(s.t, s.Restart()); return s }
	},
	"eviction": func(s *site) func() *site {
		return func() *site {
			s.do("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
			s.do("CONFIG", "SET", "maxmemory", "1")
			eventually(s.t, "the eviction", func() bool { return s.Admin.Exists(s.t.Context(), s.hash()).Val() == 0 })
			s.do("CONFIG", "SET", "maxmemory", "0")
			return s
		}
	},
	"failover and back": func(s *site) func() *site {
		replica, feed := s.replicate()
		s.awaitCopy(replica)
		feed.cut.Store(true)
		return func() *site {
			replica.do("REPLICAOF", "NO", "ONE")
			s.do("REPLICAOF", "127.0.0.1", replica.Port)
			s.awaitInfo("master_link_status:up")
			s.do("REPLICAOF", "NO", "ONE")
			return s
		}
	},
	"failover": func(s *site) func() *site {
		replica, feed := s.replicate()
		s.awaitCopy(replica)
		feed.cut.Store(true)
		return func() *site { s.Kill(); replica.do("REPLICAOF", "NO", "ONE"); return replica }
	},
}

func TestForgottenHolderIsToldBeforeTheNextIsGranted(t *testing.T) {
	t.Parallel()
	for name, arm := range losses {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			line := newCable(t, s.Addr)
			holder := s.on(s.client(redis.Options{Addr: line.addr}), guarded)
			settle(t, holder)
			strike := arm(s)
			old := lock(t, holder, "k")
			line.cut.Store(true)
			s = strike()
			requireToldFirst(t, old, s.on(s.client(redis.Options{}), guarded))
		})
	}
}

func TestWhatRedisStillKnowsGoesOn(t *testing.T) {
	t.Parallel()
	for name, goBack := range map[string]func(*site){
		"restart": func(s *site) { require.NoError(s.t, s.Restart()) },
		"restore": func(s *site) { s.do("COPY", "old", s.hash(), "REPLACE") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, cfg := newSite(t), config{TTL: 2 * shortTTL, Margin: time.Second}
			a, b := s.on(s.client(redis.Options{}), cfg), s.on(s.client(redis.Options{}), cfg)
			known, released := lock(t, a, "known"), lock(t, a, "released")
			first := queue(t, b, "known")
			s.do("COPY", s.hash(), "old")
			s.do("SAVE")
			released.Release()
			forgotten, second := lock(t, a, "k"), queue(t, b, "k")
			goBack(s)

			next := second()
			require.ErrorIs(t, forgotten.Err(), keylock.ErrLost)
			assert.Greater(t, next.Token(), forgotten.Token())
			lock(t, b, "released")
			require.NoError(t, known.Err())
			known.Release()
			first()
		})
	}
}

func TestWaitersOutlastAFlush(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	a, b := s.on(s.client(redis.Options{}), guarded), s.on(s.client(redis.Options{}), guarded)
	old, granted := lock(t, a, "k"), queue(t, b, "k")
	s.do("FLUSHALL")
	assert.Greater(t, granted().Token(), old.Token())
	require.ErrorContains(t, old.Err(), "lost its data")
}

func TestFailoverUnderSentinel(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	replica, line := newSite(t), newCable(t, s.Addr)
	replica.do("REPLICAOF", "127.0.0.1", s.Port)
	replica.awaitInfo("master_link_status:up")
	sentinel := startServer(t, "", "sentinel monitor m 127.0.0.1 "+s.Port+" 1\nsentinel down-after-milliseconds m 1000\nsentinel failover-timeout m 3000", "--sentinel")
	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "m", SentinelAddrs: []string{sentinel.Addr}})
	t.Cleanup(func() { _ = client.Close() })
	requireFailover(t, s, replica, line, client)
}

// startCluster returns three primaries, of which the first has only the prefix's slot, and then its replica.
func startCluster(t *testing.T) (nodes []*site, _ *redis.ClusterClient) {
	for len(nodes) < 4 {
		if port := keylock.Must(redisserver.FreePort()); port < "55000" { // its bus is 10,000 higher
			nodes = append(nodes, &site{startServer(t, port, redisserver.Plain+"cluster-enabled yes\ncluster-node-timeout 1000\ncluster-replica-validity-factor 0"), t, "test"})
		}
	}
	s, replica, own := nodes[0], nodes[3], int(nodes[0].Admin.ClusterKeySlot(t.Context(), "{test}").Val())
	for i, slots := range [][2]int{{own, own}, {0, own - 1}, {own + 1, 16383}} {
		require.NoError(t, nodes[i].Admin.ClusterAddSlotsRange(t.Context(), slots[0], slots[1]).Err())
		nodes[i+1].do("CLUSTER", "MEET", "127.0.0.1", s.Port)
	}
	eventually(t, "a replica", func() bool { return replica.Admin.ClusterReplicate(t.Context(), s.nodeID()).Err() == nil })
	replica.awaitInfo("master_link_status:up")
	for _, node := range nodes {
		eventually(t, "a cluster", func() bool {
			return strings.Contains(node.Admin.ClusterInfo(t.Context()).Val(), "cluster_state:ok") && strings.Contains(node.Admin.ClusterNodes(t.Context()).Val(), "slave")
		})
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[1].Addr, nodes[2].Addr}})
	t.Cleanup(func() { _ = client.Close() })
	return nodes, client
}

func (s *site) nodeID() string {
	return keylock.Must(s.Admin.Do(s.t.Context(), "CLUSTER", "MYID").Text())
}

func TestFailoverUnderCluster(t *testing.T) {
	t.Parallel()
	nodes, client := startCluster(t)
	requireFailover(t, nodes[0], nodes[3], newCable(t, nodes[0].Addr), client)
}

func TestHoldsAndWaitersOutlastASlotsMove(t *testing.T) {
	t.Parallel()
	nodes, client := startCluster(t)
	from, to, cfg := nodes[0], nodes[1], config{TTL: 3 * shortTTL, Margin: time.Second}
	a, b := from.on(client, cfg), from.on(client, cfg)
	hold, granted := lock(t, a, "k"), queue(t, b, "k")

	slot := from.Admin.ClusterKeySlot(t.Context(), from.hash()).Val()
	to.do("CLUSTER", "SETSLOT", slot, "IMPORTING", from.nodeID())
	from.do("CLUSTER", "SETSLOT", slot, "MIGRATING", to.nodeID())
	from.do("MIGRATE", "127.0.0.1", to.Port, from.hash(), 0, patience.Milliseconds())
	to.do("CLUSTER", "SETSLOT", slot, "NODE", to.nodeID())

	require.ErrorContains(t, b.Do(t.Context(), "other", nothing, keylock.NoWait()), "moved the data")
	lock(t, b, "other") // a TTL later
	require.NoError(t, hold.Err())
	hold.Release()
	assert.Greater(t, granted().Token(), hold.Token())
}

// requireFailover kills the primary under a holder that knows no other server, and a waiter that does.
func requireFailover(t *testing.T, s, replica *site, line *cable, client redis.UniversalClient) {
	cfg := config{TTL: 3 * shortTTL, Margin: time.Second} // so that the lease outlives the election
	old, next := lock(t, s.on(s.client(redis.Options{Addr: line.addr}), cfg), "k"), s.on(client, cfg)
	granted := queue(t, next, "k")
	s.Kill()
	replica.awaitInfo("role:master")
	eventually(t, "the guard", func() bool { return !next.Snapshot(0).ClosedUntil.IsZero() })
	assert.Greater(t, granted().Token(), old.Token())
	require.Equal(t, keylock.ErrLost, context.Cause(old.Context()), "two holders")
}
