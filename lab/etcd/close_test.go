package etcd

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

func endedContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func TestCloseHandsOverThoughItsContextHasEnded(t *testing.T) {
	s := newSite(t)
	var slow atomic.Bool
	client := s.client(s.endpoints, delayCalls(&slow, 50*time.Millisecond))
	c, next := s.processOn(client, config{}), s.process(config{})
	hold, ahead := lock(t, c, "held"), lock(t, next, "awaited")
	waiter := queue(t, c, "awaited")

	slow.Store(true)
	hold.Release()
	_ = c.Close(endedContext())
	_ = client.Close() // the process exits
	waiter.failed(keylock.ErrClosed)
	ahead.Release()
	require.NoError(t, next.DoAll(t.Context(), []string{"held", "awaited"}, nothing, keylock.NoWait()))
}

func TestCloseDoesNotWaitForASilentEtcd(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		ctx        context.Context
		ttl, limit time.Duration
	}{
		"past the lease":                    {context.Background(), shortTTL, shortTTL},
		"past a second, once its ctx ended": {endedContext(), longTTL, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			cable := s.cable()
			c := s.processOn(s.client(cable.endpoints), config{TTL: test.ttl})
			hold := lock(t, c, "k")
			cable.cut()
			defer cable.mend()
			hold.Release()
			_ = receiveWithin(t, test.limit+slack, background(func() error { return c.Close(test.ctx) }))
		})
	}
}
