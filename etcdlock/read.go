package etcdlock

import (
	"cmp"
	"context"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keylock/keylock/etcdlock/internal/rules"
	"github.com/keylock/keylock/etcdlock/internal/view"
)

const firstPage, largestPage = 32, 2048

// readAll returns every record at one revision. Pages grow while they come quickly,
// and shrink when the client will not take them.
func (l *link) readAll(ctx context.Context) (records []*view.Record, revision int64, f *rules.Failure) {
	from := l.prefix.Records()
	end := clientv3.WithRange(clientv3.GetPrefixRangeEnd(from))
	for limit, most := int64(firstPage), int64(largestPage); ; {
		began := time.Now()
		page, f := l.get(ctx, l.TTL, from, end, clientv3.WithRev(revision), clientv3.WithLimit(limit))
		switch {
		case f != nil && f.Kind == rules.TooLarge && limit > 1:
			limit, most = limit/2, limit/2
			continue
		case f != nil && f.Kind == rules.TooLarge:
			return nil, 0, &rules.Failure{Kind: rules.Final, Err: f.Err}
		case f != nil:
			return nil, 0, f
		case time.Since(began) < l.Beat()/4:
			limit = min(most, 4*limit)
		}
		revision = cmp.Or(revision, page.Header.Revision)
		for _, kv := range page.Kvs {
			records, from = append(records, l.decode(kv)), string(kv.Key)+"\x00"
		}
		if !page.More {
			return records, revision, nil
		}
	}
}

func (l *link) get(ctx context.Context, patience time.Duration, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, *rules.Failure) {
	got, err := attempt(ctx, l, patience, 0, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return l.client.Get(ctx, key, opts...)
	})
	return got, l.failure(err, "read records")
}

func (l *link) decode(kv *mvccpb.KeyValue) *view.Record {
	return l.prefix.Decode(view.Entry{Path: string(kv.Key), Value: kv.Value, Created: kv.CreateRevision, Changed: kv.ModRevision})
}

// readCensus adds the counters to a count of the records at revision.
func (l *link) readCensus(ctx context.Context, patience time.Duration, revision, records int64) (view.Census, *rules.Failure) {
	got, f := l.get(ctx, patience, l.prefix.Counters(), clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithRev(revision))
	if f != nil {
		return view.Census{}, f
	}
	return l.census(revision, got.Kvs, records), nil
}

func (l *link) census(revision int64, counters []*mvccpb.KeyValue, records int64) view.Census {
	c := view.Census{Revision: revision, Batches: make(map[int64]int64, len(counters)), Records: records}
	for _, kv := range counters {
		if lease, ok := l.prefix.LeaseOf(string(kv.Key)); ok {
			c.Batches[lease] = kv.Version
		}
	}
	return c
}

// Audit counts with a plain read, since a count in a batch would hold up all of etcd's writes.
func (o *owner) Audit(patience time.Duration) {
	o.helpers.Go(func() {
		var census view.Census
		counted, f := o.get(o.ctx, patience, o.prefix.Records(), clientv3.WithPrefix(), clientv3.WithCountOnly())
		if f == nil {
			census, f = o.readCensus(o.ctx, patience, counted.Header.Revision, counted.Count)
		}
		if f != nil {
			o.post(func() { o.view.AuditFailed(f) })
		} else {
			o.post(func() { o.view.Audited(census) })
		}
	})
}
