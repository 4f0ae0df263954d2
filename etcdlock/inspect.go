package etcdlock

import (
	"context"
	"time"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/etcdlock/internal/rules"
	"github.com/keylock/keylock/etcdlock/internal/view"
)

// IsInUse reports whether any process holds or awaits key. It is up to date, and so
// reads every record under the prefix; for frequent looks use [Coordinator.Inspect].
// If etcd does not answer within the TTL it gives [ErrUnavailable].
func (c *Coordinator) IsInUse(ctx context.Context, key string) (bool, error) {
	keys, err := c.keysInUse(ctx)
	return keys[c.o.cfg.normalize(key)], err
}

// Count returns how many keys are held or awaited in the whole cluster, in the way
// of [Coordinator.IsInUse].
func (c *Coordinator) Count(ctx context.Context) (int, error) {
	keys, err := c.keysInUse(ctx)
	return len(keys), err
}

func (c *Coordinator) keysInUse(ctx context.Context) (map[string]bool, error) {
	if ctx == nil {
		return nil, invalid("ctx is nil")
	}
	var unwanted []rules.ID
	c.o.ask(func() { unwanted = c.o.rules.Unwanted() })
	records, err := c.o.readPatiently(ctx)
	if err != nil {
		return nil, err
	}
	released := map[rules.ID]bool{}
	for _, id := range unwanted {
		released[id] = true
	}
	keys := map[string]bool{}
	for _, r := range records {
		if released[r.ID] {
			continue
		} else if r.Unreadable != nil {
			return nil, r.Unreadable
		}
		for _, c := range r.Claims {
			keys[c.Key] = true
		}
	}
	return keys, nil
}

// readPatiently is readAll, tried again for a TTL.
func (l *link) readPatiently(ctx context.Context) ([]*view.Record, error) {
	for giveUp := time.Now().Add(l.TTL - l.Grace()); ; {
		records, _, f := l.readAll(ctx)
		switch {
		case f == nil:
			return records, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case f.Kind == rules.Final:
			return nil, f.Err
		case time.Now().After(giveUp):
			return nil, rules.Unavailable(f.Err)
		}
		select {
		case <-time.After(l.Grace()):
		case <-ctx.Done():
		}
	}
}

// Stats covers this process's requests only, and never waits for etcd. A request is
// Pending until etcd has confirmed its place in line, and a waiter from then on; OldestWait
// and FailedWaitTime cover both. Failures of etcd count as Rejected, and there are no idle keys.
func (c *Coordinator) Stats() keylock.Stats {
	var stats keylock.Stats
	c.o.ask(func() { stats = c.o.rules.Stats() })
	return stats
}

// Inspect returns who holds key and who waits for it in the whole cluster, as last
// seen, in the way of [Coordinator.Snapshot]. Before the first contact every key looks free.
func (c *Coordinator) Inspect(key string) keylock.KeyInfo[string] {
	o := c.o
	key = o.cfg.normalize(key)
	var info keylock.KeyInfo[string]
	o.ask(func() {
		o.view.Follow()
		info = o.view.Inspect(key)
	})
	if info.NumHolders == 0 {
		info.Permits = max(0, o.cfg.permits(key))
		info.Available = info.Permits
	}
	return info
}

// Snapshot returns this process's Stats, and the busiest and oldest keys of the whole
// cluster as last seen. It never waits for etcd, and starts following it if need be.
// Its cost follows maxKeys alone. Long lists are copied in steps, each at its own instant.
//
// Taken is the last contact with etcd, and zero before the first. Records carry no
// time, so Since is when this process first saw that state. A label reads
// "name: label", with the [Config.Name] of the process that made the request.
func (c *Coordinator) Snapshot(maxKeys int) keylock.Snapshot[string] {
	o := c.o
	var snap keylock.Snapshot[string]
	busiest, oldest := listing{step: o.view.Busiest, left: maxKeys}, listing{step: o.view.Oldest, left: maxKeys}
	for more := true; more; {
		o.ask(func() {
			snap.Taken, snap.Stats = o.view.Follow(), o.rules.Stats()
			busiest.next()
			oldest.next()
		})
		more = busiest.left > 0 || oldest.left > 0
	}
	snap.Busiest, snap.Oldest = busiest.keys(), oldest.keys()
	return snap
}

// A listing is a ranking that is being copied.
type listing struct {
	step  func(after *view.Rank, n int) (infos []keylock.KeyInfo[string], more bool)
	after view.Rank
	left  int
	steps [][]keylock.KeyInfo[string]
}

// next runs on the owner.
func (l *listing) next() {
	if l.left > 0 {
		infos, more := l.step(&l.after, l.left)
		if l.steps, l.left = append(l.steps, infos), l.left-len(infos); !more {
			l.left = 0
		}
	}
}

// keys leaves out the second sight of a key whose rank changed between steps.
func (l *listing) keys() (all []keylock.KeyInfo[string]) {
	seen := map[string]bool{}
	for _, infos := range l.steps {
		for _, info := range infos {
			if !seen[info.Key] {
				seen[info.Key], all = true, append(all, info)
			}
		}
	}
	return all
}
