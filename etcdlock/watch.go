package etcdlock

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"

	"github.com/keylock/keylock/etcdlock/internal/view"
)

// follow loads the records and then watches them.
func (b *backend) follow(ctx context.Context, session int) {
	var census view.Census
	records, revision, failed := b.readAll(ctx)
	if failed == nil {
		census, failed = b.readCensus(ctx, b.TTL, revision, int64(len(records)))
	}
	if failed != nil {
		b.post(func(f *follower) { f.view.Broke(session, failed) })
		return
	}
	b.post(func(f *follower) { f.view.Loaded(session, census, records) })

	// As in attempt, but the copies that lose must be left to finish.
	var chosen atomic.Bool
	for n := b.copies(); n > 0 && !chosen.Load() && ctx.Err() == nil; n-- {
		b.watches.Go(func() { b.watch(ctx, session, revision+1, &chosen) })
		select {
		case <-time.After(b.copyAfter()):
		case <-ctx.Done():
		}
	}
}

var errWatchEnded = errors.New("the watch ended")

// watch is a helper. If it is the first of its session to be created, it feeds the follower
// until it fails, as on compaction. It is cancelled only once it has been created, even
// after Close, because the client would otherwise keep its stream open for good.
func (b *backend) watch(ctx context.Context, session int, from int64, chosen *atomic.Bool) {
	// The client shares one stream between watches with equal metadata, and a new
	// watch must not land on a stream that is stuck. Without RequireLeader, a member
	// that is cut off would stay silent.
	stream, cancel := context.WithCancel(clientv3.WithRequireLeader(metadata.AppendToOutgoingContext(context.Background(), "keylock-watch", rand.Text())))
	defer cancel()
	// A response too large for the client costs a reload. Asking for fragments would cost
	// etcd quadratic time on the one response of a revoke with many records.
	watch := b.client.Watch(stream, b.prefix.Records(), clientv3.WithPrefix(), clientv3.WithRev(from), clientv3.WithCreatedNotify())
	response, open := <-watch
	if chosen.Swap(true) {
		return
	}
	defer context.AfterFunc(ctx, cancel)()
	for ; open && response.Err() == nil; response, open = <-watch {
		b.relay(session, response.Events)
	}
	if ctx.Err() == nil {
		failed := b.failure(cmp.Or(response.Err(), errWatchEnded), "watch records")
		b.post(func(f *follower) { f.view.Broke(session, failed) })
	}
}

// relay decodes here, to spare the follower.
func (b *backend) relay(session int, events []*clientv3.Event) {
	if len(events) == 0 {
		return
	}
	changes := make([]view.Change, len(events))
	for i, e := range events {
		if changes[i] = (view.Change{Path: string(e.Kv.Key), Revision: e.Kv.ModRevision}); e.Type != clientv3.EventTypeDelete {
			changes[i].Record = b.decode(e.Kv)
		}
	}
	b.post(func(f *follower) { f.view.Changed(session, changes) })
}
