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

	"github.com/keylock/keylock/etcdlock/internal/rules"
	"github.com/keylock/keylock/etcdlock/internal/view"
)

// Follow loads the records and then watches them.
func (o *owner) Follow(session int) {
	if o.endSession != nil {
		o.endSession()
	}
	ctx, end := context.WithCancel(o.ctx)
	o.endSession = end
	o.helpers.Go(func() {
		var census view.Census
		records, revision, f := o.readAll(ctx)
		if f == nil {
			census, f = o.readCensus(ctx, o.TTL, revision, int64(len(records)))
		}
		if f != nil {
			o.post(func() { o.view.Broke(session, f) })
			return
		}
		o.post(func() { o.view.Loaded(session, census, records) })

		// As in attempt, but the copies that lose must be left to finish.
		var chosen atomic.Bool
		for n := o.copies(); n > 0 && !chosen.Load() && ctx.Err() == nil; n-- {
			o.watches.Go(func() { o.watch(ctx, session, revision+1, &chosen) })
			select {
			case <-time.After(o.copyAfter()):
			case <-ctx.Done():
			}
		}
	})
}

var errWatchEnded = errors.New("the watch ended")

// watch is a helper. If it is the first of its session to be created, it feeds the owner
// until it fails, as on compaction. It is cancelled only once it has been created, even
// after Close, because the client would otherwise keep its stream open for good.
func (o *owner) watch(ctx context.Context, session int, from int64, chosen *atomic.Bool) {
	// The client shares one stream between watches with equal metadata, and a new
	// watch must not land on a stream that is stuck. Without RequireLeader, a member
	// that is cut off would stay silent.
	stream, cancel := context.WithCancel(clientv3.WithRequireLeader(metadata.AppendToOutgoingContext(context.Background(), "keylock-watch", rand.Text())))
	defer cancel()
	// A response too large for the client costs a reload. Asking for fragments would cost
	// etcd quadratic time on the one response of a revoke with many records.
	watch := o.client.Watch(stream, o.prefix.Records(), clientv3.WithPrefix(), clientv3.WithRev(from), clientv3.WithCreatedNotify())
	response, open := <-watch
	if chosen.Swap(true) {
		return
	}
	defer context.AfterFunc(ctx, cancel)()
	for ; open && response.Err() == nil; response, open = <-watch {
		o.relay(session, response.Events)
	}
	if ctx.Err() == nil {
		f := o.failure(cmp.Or(response.Err(), errWatchEnded), "watch records")
		o.post(func() { o.view.Broke(session, f) })
	}
}

// relay decodes here, to spare the owner.
func (o *owner) relay(session int, events []*clientv3.Event) {
	if len(events) == 0 {
		return
	}
	changes := make([]view.Change, len(events))
	for i, e := range events {
		if changes[i] = (view.Change{Path: string(e.Kv.Key), Revision: e.Kv.ModRevision}); e.Type != clientv3.EventTypeDelete {
			changes[i].Record = o.decode(e.Kv)
		}
	}
	o.post(func() { o.view.Changed(session, changes) })
}

// awaitWatches waits a short while for the watches of a coordinator that has closed.
func (l *link) awaitWatches() {
	gone := make(chan struct{})
	go func() {
		l.watches.Wait()
		close(gone)
	}()
	select {
	case <-gone:
	case <-time.After(rules.HandOver):
	}
}
