package etcdlock

import (
	"context"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/cluster/store"
	"github.com/keylock/keylock/etcdlock/internal/view"
)

// Count reads every record, since the view may be behind.
func (b *backend) Count(ctx context.Context, q store.Query) (int, *store.Failure) {
	records, _, failed := b.readAll(ctx)
	released := map[store.ID]bool{}
	for _, id := range q.Released {
		released[id] = true
	}
	keys := map[string]bool{}
	for _, r := range records {
		if released[r.ID] {
			continue
		} else if r.Unreadable != nil {
			return 0, &store.Failure{Kind: store.Final, Err: r.Unreadable}
		}
		for _, c := range r.Claims {
			if !q.One || c.Key == q.Key {
				keys[c.Key] = true
			}
		}
	}
	return len(keys), failed
}

func (b *backend) Inspect(_ context.Context, q store.Query) (info keylock.KeyInfo[string], _ *store.Failure) {
	b.ask(func(f *follower) {
		f.view.Follow()
		info = f.view.Inspect(q)
	})
	return info, nil
}

func (b *backend) Snapshot(_ context.Context, maxKeys int) (snap keylock.Snapshot[string]) {
	busiest, oldest := listing{left: maxKeys}, listing{left: maxKeys}
	for more := true; more; more = busiest.left > 0 || oldest.left > 0 {
		b.ask(func(f *follower) {
			snap.Taken, snap.Keys = f.view.Follow(), f.view.Keys()
			busiest.next(f.view.Busiest)
			oldest.next(f.view.Oldest)
		})
	}
	snap.Busiest, snap.Oldest = busiest.keys(), oldest.keys()
	return snap
}

// A listing is a ranking that is being copied.
type listing struct {
	after view.Rank
	left  int
	steps [][]keylock.KeyInfo[string]
}

// next runs on the follower.
func (l *listing) next(step func(after *view.Rank, n int) (infos []keylock.KeyInfo[string], more bool)) {
	if l.left > 0 {
		infos, more := step(&l.after, l.left)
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
