package etcd

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/keylock/keylock"
)

func TestInspectCoversTheCluster(t *testing.T) {
	s := newSite(t)
	a, b := s.process(config{Name: "a", Permits: 3}), s.process(config{Name: "b", Permits: 3})
	observer := s.process(config{Permits: 5})
	hold := lock(t, a, "k\xff", keylock.Weight(2), keylock.Label("job"))
	waiter := queue(t, b, "k\xff", keylock.Exclusive())

	// Nothing but Inspect has made the observer follow the prefix.
	eventually(t, "the waiter", func() bool { return observer.Inspect("k\xff").NumWaiters == 1 })
	info := observer.Inspect("k\xff")
	assert.Equal(t, []any{"k\xff", 3, 1, 1}, []any{info.Key, info.Permits, info.Available, info.NumHolders})
	assert.Equal(t, keylock.Request{Weight: 2, Label: "a: job"}, info.Holders[0].Request)
	assert.Equal(t, keylock.Request{Exclusive: true, Label: "b"}, info.Waiters[0].Request)
	assert.Equal(t, observer.Snapshot(1).Busiest[0], info)

	hold.Release()
	waiter.granted().Release()
	eventually(t, "the release", func() bool { return observer.Inspect("k\xff").NumHolders == 0 })
	assert.Equal(t, keylock.KeyInfo[string]{Key: "k\xff", Permits: 5, Available: 5}, observer.Inspect("k\xff"))
}

func TestInspectNeverWaitsForEtcd(t *testing.T) {
	s := newSite(t)
	cable := s.cable()
	client := s.client(cable.endpoints)
	c, fresh := s.processOn(client, config{}), s.processOn(client, config{})
	lock(t, c, "k")
	eventually(t, "the holder", func() bool { return c.Inspect("k").NumHolders == 1 })
	cable.cut()
	defer cable.mend()
	_ = receive(t, background(func() error {
		assert.Equal(t, 1, c.Inspect("k").NumHolders, "as last seen")
		assert.Zero(t, fresh.Inspect("k").NumHolders, "it has seen nothing")
		assert.NoError(t, fresh.Close(t.Context()))
		assert.Equal(t, "k", fresh.Inspect("k").Key, "after Close")
		return nil
	}))
}
