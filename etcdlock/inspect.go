package etcdlock

import (
	"cmp"
	"container/list"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/keylock/keylock"
)

const maxListed = 100

// IsInUse reports whether any process holds or awaits key. It is up to date, and so
// reads every record under the prefix; for frequent looks use [Coordinator.Snapshot].
// If etcd does not answer within the TTL it gives [ErrUnavailable].
func (c *Coordinator) IsInUse(ctx context.Context, key string) (bool, error) {
	keys, err := c.keysInUse(ctx)
	return keys[key], err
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
	o := c.o
	var released map[string]bool // here, but perhaps not yet in etcd
	o.ask(func() {
		if released = maps.Clone(o.unwanted); o.batch != nil {
			for _, path := range o.batch.deletes {
				released[path] = true
			}
		}
	})
	records, _, err := o.readAll(ctx)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), o.refusal(err, "read records"), fmt.Errorf("%w: %s", ErrUnavailable, err.Error()))
	}
	keys := map[string]bool{}
	for _, r := range records {
		if released[r.path] {
			continue
		} else if r.unreadable != nil {
			return nil, r.unreadable
		}
		for _, c := range r.claims {
			keys[c.key] = true
		}
	}
	return keys, nil
}

// Stats covers this process's requests only, and never waits for etcd. A request is
// a waiter once it has been seen in etcd. Failures of etcd count as Rejected, and
// there are no idle keys.
func (c *Coordinator) Stats() keylock.Stats {
	var stats keylock.Stats
	c.o.ask(func() { stats = c.o.tally.report() })
	return stats
}

// Snapshot returns this process's Stats and the busiest keys of the whole cluster,
// as last seen. It never waits for etcd, and starts following it if need be.
//
// Taken is the last contact with etcd, and zero before the first. Records carry no
// time, so Since is when this process first saw that state. A label reads
// "name: label", with the [Config.Name] of the process that made the request.
func (c *Coordinator) Snapshot(maxKeys int) keylock.Snapshot[string] {
	var snap keylock.Snapshot[string]
	o := c.o
	o.ask(func() {
		o.follow()
		snap.Taken, snap.Stats = o.contact, o.tally.report()
		if maxKeys <= 0 {
			return
		}
		lines := slices.SortedFunc(maps.Values(o.view.lines), func(a, b *line) int {
			return cmp.Or(cmp.Compare(b.waiters.Len(), a.waiters.Len()), a.since.Compare(b.since),
				cmp.Compare(first(&a.holders).record.token, first(&b.holders).record.token), cmp.Compare(a.key, b.key))
		})
		for _, l := range lines[:min(maxKeys, len(lines))] {
			snap.Busiest = append(snap.Busiest, l.describe())
		}
	})
	return snap
}

func (l *line) describe() keylock.KeyInfo[string] {
	info := keylock.KeyInfo[string]{
		Key: l.key, Permits: l.permits(), NumHolders: l.holders.Len(), NumWaiters: l.waiters.Len(),
		Holders: describePlaces(&l.holders), Waiters: describePlaces(&l.waiters),
	}
	if l.taken > 0 { // so the holders are weighted
		info.Available = info.Permits - l.taken
	}
	return info
}

func describePlaces(places *list.List) []keylock.TicketInfo {
	var infos []keylock.TicketInfo
	for e := places.Front(); e != nil && len(infos) < maxListed; e = e.Next() {
		p := e.Value.(*place)
		info := keylock.TicketInfo{Request: p.record.Request, Since: p.since}
		if info.Label = p.record.name; p.record.Label != "" {
			info.Label += ": " + p.record.Label
		}
		infos = append(infos, info)
	}
	return infos
}
