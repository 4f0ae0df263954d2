package etcdlock

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"

	"github.com/keylock/keylock"
)

// follow starts the helper that keeps the view up to date, unless it is running.
func (o *owner) follow() {
	if o.following || o.closing {
		return
	}
	o.following = true
	o.helpers.Go(func() {
		for {
			if refusal := o.refusal(o.readAndWatch(), "read records"); refusal != nil {
				o.post(func() {
					o.following, o.caughtUp = false, false
					o.failWaiters(refusal)
				})
				return
			}
			if !pause(o.ctx, retryPause) {
				return
			}
		}
	})
}

const pageSize = 1000

// readAll returns every record at one revision, in line order.
func (l *link) readAll(ctx context.Context) (records []*record, revision int64, err error) {
	from := recordsPath(l.cfg.Prefix)
	end := clientv3.GetPrefixRangeEnd(from)
	for more := true; more; {
		attempt, cancel := context.WithTimeout(ctx, l.cfg.TTL)
		page, err := l.client.Get(attempt, from, clientv3.WithRange(end), clientv3.WithRev(revision), clientv3.WithLimit(pageSize))
		cancel()
		if err != nil {
			return nil, 0, err
		}
		revision, more = cmp.Or(revision, page.Header.Revision), page.More
		for _, kv := range page.Kvs {
			records, from = append(records, decode(kv)), string(kv.Key)+"\x00"
		}
	}
	slices.SortFunc(records, func(a, b *record) int { return cmp.Compare(a.token, b.token) })
	return records, revision, nil
}

var errWatchEnded = errors.New("the watch ended or fell behind")

// readAndWatch feeds the owner until the watch fails, as it does on compaction.
func (o *owner) readAndWatch() error {
	records, revision, err := o.readAll(o.ctx)
	if err != nil {
		return err
	}
	batches, err := o.readCounters(revision)
	if err != nil {
		return err
	}
	var probes sync.WaitGroup
	defer probes.Wait()
	ctx, cancel := context.WithCancel(o.ctx)
	defer cancel()

	// The client shares one stream between watches with equal metadata, and a new
	// watch must not land on a stream that is stuck. Without RequireLeader, a member
	// that is cut off would stay silent.
	stream := clientv3.WithRequireLeader(metadata.AppendToOutgoingContext(ctx, "keylock-watch", rand.Text()))
	giveUp := time.AfterFunc(o.cfg.patience(), cancel)
	watch := o.client.Watch(stream, recordsPath(o.cfg.Prefix), clientv3.WithPrefix(), clientv3.WithRev(revision+1), clientv3.WithCreatedNotify())
	created := <-watch
	giveUp.Stop()
	if !created.Created || created.Err() != nil {
		return cmp.Or(created.Err(), errWatchEnded)
	}
	seen := progress{revision, int64(len(records))}
	o.post(func() { o.reload(records, revision) })

	beat := time.NewTicker(o.cfg.beat())
	defer beat.Stop()
	missed := make(chan progress, 1)
	var lastBeat, suspect progress
	for {
		select {
		case response, open := <-watch:
			if !open || response.Err() != nil {
				return cmp.Or(response.Err(), errWatchEnded)
			}
			if err := o.confirm(response.Events, batches); err != nil {
				return err
			}
			o.relay(response.Events, &seen)
		case suspect = <-missed:
		case <-beat.C:
			if suspect == seen {
				return errWatchEnded
			}
			if at := seen; at == lastBeat {
				probes.Go(func() { o.probe(ctx, at, missed) })
			} else if err := o.recount(at); err != nil {
				return err
			}
			lastBeat = seen
		}
	}
}

// progress is how far a watch has come.
type progress struct{ revision, records int64 }

// relay passes on one response of the watch. etcd never splits a revision over two.
func (o *owner) relay(events []*clientv3.Event, seen *progress) {
	if len(events) == 0 {
		return
	}
	for _, e := range events {
		if e.Type == clientv3.EventTypeDelete {
			seen.records--
		} else if e.IsCreate() {
			seen.records++
		}
	}
	revision := events[len(events)-1].Kv.ModRevision
	seen.revision = revision
	o.post(func() {
		changes := make([]change, len(events))
		for i, e := range events {
			if changes[i].path = string(e.Kv.Key); e.Type != clientv3.EventTypeDelete {
				changes[i].record = o.recordOf(e.Kv)
			}
		}
		o.apply(changes, revision)
	})
}

// recordOf is decode, but spares itself reading back what this process has just written.
func (o *owner) recordOf(kv *mvccpb.KeyValue) *record {
	r := o.requests[string(kv.Key)]
	if r == nil || kv.Version != 1 || string(kv.Value) != r.value {
		return decode(kv)
	}
	own := newRecord(kv)
	own.Request = keylock.Request{Weight: r.Weight, Shared: r.Shared, Exclusive: r.Exclusive, Label: r.Label}
	own.name, own.claims, own.token = o.cfg.Name, r.claims, own.token+int64(r.index)
	return own
}

// probe asks whether a silent watch has missed anything. One can hang on a dead
// connection while the lease is renewed over another, and its waiters would then
// keep their places, and everyone behind them waiting, for ever.
func (o *owner) probe(ctx context.Context, seen progress, missed chan<- progress) {
	ctx, cancel := context.WithTimeout(ctx, o.cfg.patience())
	defer cancel()
	// Count ignores the filter and the limit.
	newer, err := o.client.Get(ctx, recordsPath(o.cfg.Prefix),
		clientv3.WithPrefix(), clientv3.WithMinModRev(seen.revision+1), clientv3.WithKeysOnly(), clientv3.WithLimit(1))
	if err != nil {
		return // the next beat asks again
	}
	behind := len(newer.Kvs) > 0 || newer.Count != seen.records || newer.Header.Revision < seen.revision
	o.ask(func() {
		// A record of ours that came and went leaves no other trace.
		if behind = behind || o.lastPut > seen.revision && o.lastPut <= newer.Header.Revision; !behind {
			o.contact = o.now
		}
	})
	if behind {
		select {
		case missed <- seen:
		case <-ctx.Done():
		}
	}
}

func (l *link) getAt(revision int64, prefix string, opt clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(l.ctx, l.cfg.patience())
	defer cancel()
	return l.client.Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithRev(revision), opt)
}

// readCounters returns how many batches each live lease had written by revision.
func (l *link) readCounters(revision int64) (map[string]int64, error) {
	got, err := l.getAt(revision, l.cfg.Prefix+"/#/c/", clientv3.WithKeysOnly())
	if err != nil {
		return nil, err
	}
	batches := map[string]int64{}
	for _, kv := range got.Kvs {
		batches[string(kv.Key)] = kv.Version
	}
	return batches, nil
}

// confirm adds the batches among events to those seen, and has etcd vouch that there were no others.
func (l *link) confirm(events []*clientv3.Event, seen map[string]int64) error {
	var last int64
	for _, e := range events {
		if e.IsCreate() && e.Kv.ModRevision != last {
			last = e.Kv.ModRevision
			seen[counterPath(l.cfg.Prefix, clientv3.LeaseID(e.Kv.Lease))]++
		}
	}
	if last == 0 {
		return nil
	}
	written, err := l.readCounters(last)
	for counter, n := range written {
		if seen[counter] != n {
			return errWatchEnded
		}
	}
	return err
}

// recount finds a delete that a busy watch has skipped.
func (l *link) recount(seen progress) error {
	got, err := l.getAt(seen.revision, recordsPath(l.cfg.Prefix), clientv3.WithCountOnly())
	if err == nil && got.Count != seen.records {
		return errWatchEnded
	}
	return err
}
