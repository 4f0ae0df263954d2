package etcdlock

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keylock/keylock/etcdlock/internal/rules"
	"github.com/keylock/keylock/etcdlock/internal/view"
)

// timePerByte is that of the slowest uplink on which a batch does not count as late: 50 KB/s.
const timePerByte = 20 * time.Microsecond

// Write gives every batch to one helper, so that its stack grows to gRPC's depth only once.
func (o *owner) Write(b *rules.Batch) {
	if o.outbox == nil {
		outbox := make(chan *rules.Batch, 1)
		o.outbox = outbox
		o.helpers.Go(func() {
			readCounters := clientv3.OpGet(o.prefix.Counters(), clientv3.WithPrefix(), clientv3.WithKeysOnly())
			for {
				select {
				case b := <-outbox:
					o.commit(b, readCounters)
				case <-o.ctx.Done():
					return
				}
			}
		})
	}
	o.outbox <- b
}

// commit is a helper.
func (o *owner) commit(b *rules.Batch, readCounters clientv3.Op) {
	var guard []clientv3.Cmp
	ops, size := o.deleteOps(b.Deletes, len(b.Puts)+2), 0
	if b.Lease != nil {
		onLease := clientv3.WithLease(clientv3.LeaseID(b.Lease.ID))
		for i, r := range b.Puts {
			path, value := o.prefix.Record(rules.ID{Lease: b.Lease.ID, Seq: r.Seq}), view.Encode(b.Puts, i, o.cfg.Name)
			ops, size = append(ops, clientv3.OpPut(path, string(value), onLease)), size+len(value)
		}
		counter := o.prefix.Counter(b.Lease.ID)
		guard = append(guard, clientv3.Compare(clientv3.Version(counter), "=", b.After))
		ops = append(ops, clientv3.OpPut(counter, strconv.FormatUint(b.Puts[len(b.Puts)-1].Seq, 10), onLease), readCounters)
	}
	answer, err := attempt(o.ctx, &o.link, b.Patience, time.Duration(size)*timePerByte, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return o.client.Txn(ctx).If(guard...).Then(ops...).Commit()
	})
	switch f := o.failure(err, "write records"); {
	case f != nil:
		o.post(func() { o.rules.WriteFailed(f) })
	case !answer.Succeeded:
		o.readWinner(b)
	default:
		var census view.Census
		if b.Lease != nil {
			census = o.census(answer.Header.Revision, answer.Responses[len(answer.Responses)-1].GetResponseRange().Kvs, view.Uncounted)
		}
		o.post(func() { o.view.Written(true, rules.Counter{}, census) })
	}
}

// readWinner finds out what moved the counter, if b did not. That is too rare to send an Else with every batch.
func (o *owner) readWinner(b *rules.Batch) {
	got, f := o.get(o.ctx, b.Patience, o.prefix.Counters(), clientv3.WithPrefix())
	if f != nil {
		o.post(func() { o.rules.WriteFailed(f) })
		return
	}
	var found rules.Counter
	for _, kv := range got.Kvs {
		if string(kv.Key) == o.prefix.Counter(b.Lease.ID) {
			found.Batches = kv.Version
			found.LastSeq, _ = strconv.ParseUint(string(kv.Value), 10, 64) // if it is not ours, it stored nothing
		}
	}
	census := o.census(got.Header.Revision, got.Kvs, view.Uncounted)
	o.post(func() { o.view.Written(false, found, census) })
}

// deleteOps deletes each run of consecutive records with one operation, which costs etcd less.
func (l *link) deleteOps(ids []rules.ID, spare int) []clientv3.Op {
	ids = slices.Clone(ids)
	slices.SortFunc(ids, func(a, b rules.ID) int { return cmp.Or(cmp.Compare(a.Lease, b.Lease), cmp.Compare(a.Seq, b.Seq)) })
	ops := make([]clientv3.Op, 0, 1+spare) // an Op is large
	for len(ids) > 0 {
		n := 1
		for n < len(ids) && ids[n].Lease == ids[0].Lease && ids[n].Seq <= ids[n-1].Seq+1 {
			n++
		}
		if n == 1 {
			ops = append(ops, clientv3.OpDelete(l.prefix.Record(ids[0])))
		} else {
			ops = append(ops, clientv3.OpDelete(l.prefix.Record(ids[0]), clientv3.WithRange(l.prefix.Record(ids[n-1])+"\x00")))
		}
		ids = ids[n:]
	}
	return ops
}
