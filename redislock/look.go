package redislock

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/cluster/store"
)

const (
	maxListed     = 100 // holders, and waiters, of one key
	leavesPerCall = 64
	keysPerCall   = 100
)

// Count sends the leaves itself, which does no harm, and waits until dead leases are reaped.
func (b *backend) Count(ctx context.Context, q store.Query) (int, *store.Failure) {
	for leaves := recordFields(q.Released); ; {
		n := min(len(leaves), leavesPerCall)
		r, f := b.call(ctx, b.Beat, request{Op: "lines", Keys: []text{text(q.Key)}, Leaves: leaves[:n]})
		switch leaves = leaves[n:]; {
		case f != nil:
			return 0, f
		case len(leaves) > 0 || r.More:
		case q.One:
			return min(1, r.Lines[0].Holding+r.Lines[0].Waiting), nil
		default:
			return r.InUse, nil
		}
	}
}

// Inspect leaves the asker out by leaving its record, since it has given up.
func (b *backend) Inspect(ctx context.Context, q store.Query) (keylock.KeyInfo[string], *store.Failure) {
	r, f := b.call(ctx, b.Beat, request{Op: "lines", Keys: []text{text(q.Key)}, Limit: q.Limit, Leaves: recordFields([]store.ID{q.Asker})})
	if f != nil {
		return keylock.KeyInfo[string]{}, f
	}
	l := &r.Lines[0]
	l.Waiters = slices.DeleteFunc(l.Waiters, func(p place) bool { return q.Token != 0 && p.Token >= q.Token })
	return l.info(q.Key), nil
}

func (b *backend) Snapshot(ctx context.Context, maxKeys int) keylock.Snapshot[string] {
	n := max(0, maxKeys)
	snap, f := b.snapshot(ctx, n)
	if f != nil {
		snap = *b.lastSeen.Load()
	} else {
		b.lastSeen.Store(new(snap))
	}
	snap.Busiest, snap.Oldest = slices.Clone(snap.Busiest[:min(n, len(snap.Busiest))]), slices.Clone(snap.Oldest[:min(n, len(snap.Oldest))])
	return snap
}

// snapshot sorts the first keys of two lists that Redis keeps only roughly in order.
func (b *backend) snapshot(ctx context.Context, maxKeys int) (snap keylock.Snapshot[string], _ *store.Failure) {
	var lists [2][]text
	for i, busy := range []bool{true, false} {
		for req, more := (request{Op: "keys", Busy: busy}), true; more; more = req.From != "" && len(lists[i]) < maxKeys {
			req.Limit = min(keysPerCall, maxKeys-len(lists[i]))
			r, f := b.call(ctx, b.Beat, req)
			if f != nil {
				return snap, f
			}
			lists[i], req.From, snap.Keys = append(lists[i], r.Keys...), r.Next, r.InUse
		}
	}
	for keys := slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists[:]...)))); len(keys) > 0; {
		r, f := b.call(ctx, b.Beat, request{Op: "lines", Keys: keys[:min(len(keys), keysPerCall)], Limit: maxListed})
		if f != nil {
			return snap, f
		}
		for i, l := range r.Lines {
			if l.Holding+l.Waiting > 0 {
				snap.Oldest = append(snap.Oldest, l.info(string(keys[i])))
			}
		}
		keys = keys[len(r.Lines):]
	}
	since := func(k keylock.KeyInfo[string]) time.Time {
		if k.NumHolders > 0 {
			return k.Holders[0].Since
		}
		return k.Waiters[0].Since
	}
	slices.SortStableFunc(snap.Oldest, func(a, b keylock.KeyInfo[string]) int { return since(a).Compare(since(b)) })
	snap.Busiest, snap.Taken = slices.Clone(snap.Oldest), time.Now()
	slices.SortStableFunc(snap.Busiest, func(a, b keylock.KeyInfo[string]) int { return cmp.Compare(b.NumWaiters, a.NumWaiters) })
	snap.Oldest = slices.DeleteFunc(snap.Oldest, func(k keylock.KeyInfo[string]) bool { return k.NumHolders == 0 })
	return snap, nil
}

func (l *line) info(key string) keylock.KeyInfo[string] {
	info := keylock.KeyInfo[string]{
		Key: key, Permits: unclamped(l.Permits), NumHolders: l.Holding, NumWaiters: l.Waiting,
		Holders: tickets(l.Holders), Waiters: tickets(l.Waiters),
	}
	if l.Taken > 0 { // so the holders are weighted
		info.Available = info.Permits - unclamped(l.Taken)
	}
	return info
}

func unclamped(n int64) int {
	if n >= maxCount {
		return math.MaxInt
	}
	return int(n)
}

// tickets takes ages, not times, so that this machine's clock need not agree with Redis's.
func tickets(places []place) (infos []keylock.TicketInfo) {
	now := time.Now()
	for _, p := range places {
		r := keylock.Request{Weight: unclamped(p.Weight), Shared: p.Mode == "shared", Exclusive: p.Mode == "exclusive", Label: string(p.Name)}
		if p.Label != "" {
			r.Label += ": " + string(p.Label)
		}
		infos = append(infos, keylock.TicketInfo{Request: r, Since: now.Add(-millis(max(0, p.Age))), Record: p.Record})
	}
	return infos
}
