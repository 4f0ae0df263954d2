package etcdlock

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// A writer is the owner's way into etcd: one transaction at a time, carrying the
// releases and requests that came while the last was in flight.
//
// A transaction with no answer may still be applied, at any later time. So each
// that puts compares and advances a counter kept on the lease, and is sent again
// under the same comparison: at most one copy is applied, and a late one cannot
// bring a released record back. The counter's value names the batch that moved it.
// Deletes need no guard, because no path is used twice.
type writer struct {
	unwanted     map[string]bool // paths to delete
	batch        *batch          // in flight
	outbox       chan<- *batch   // has room for it
	batches      uint64
	deletesAlone bool // the last batch was refused; a full quota refuses any that puts
}

type batch struct {
	id      string
	deletes []string
	puts    []*request
	lease   *lease // of the puts
	ops     []clientv3.Op
}

// etcd's defaults are 128 operations and 1.5 MiB. One operation is the counter's,
// and the last put may pass maxBatchBytes by the size of a request.
const (
	maxBatchOps   = 127
	maxBatchBytes = 512 << 10
)

// write sends the next batch. Deletes go first, so a call sees the releases before it.
func (o *owner) write() {
	if o.batch != nil {
		return
	}
	b := new(batch)
	for path := range o.unwanted {
		if len(b.deletes) == maxBatchOps {
			break
		}
		delete(o.unwanted, path)
		b.deletes = append(b.deletes, path)
	}
	b.ops = deleteOps(b.deletes)
	hasRoom := len(b.deletes) < maxBatchOps && (!o.deletesAlone || len(b.deletes) == 0)
	if hasRoom && len(o.unsent) > 0 && o.lease != nil && o.caughtUp {
		o.addPuts(b)
	}
	if len(b.ops) > 0 {
		o.deletesAlone = false
		o.send(b)
	}
}

// deleteOps sorts paths, and deletes each run of consecutive records with one
// operation, which costs etcd less and leaves room for more puts.
func deleteOps(paths []string) []clientv3.Op {
	slices.Sort(paths)
	var ops []clientv3.Op
	for len(paths) > 0 {
		n := 1
		for n < len(paths) && areConsecutive(paths[n-1], paths[n]) {
			n++
		}
		if n == 1 {
			ops = append(ops, clientv3.OpDelete(paths[0]))
		} else {
			ops = append(ops, clientv3.OpDelete(paths[0], clientv3.WithRange(paths[n-1]+"\x00")))
		}
		paths = paths[n:]
	}
	return ops
}

func (o *owner) addPuts(b *batch) {
	onLease := clientv3.WithLease(o.lease.id)
	b.ops = slices.Grow(b.ops, min(len(o.unsent), maxBatchOps)+1) // an Op is large
	for size := 0; len(o.unsent) > 0 && len(b.ops) < maxBatchOps && size < maxBatchBytes; {
		r := o.unsent[0]
		o.unsent[0], o.unsent = nil, o.unsent[1:]
		r.stage, r.lease, r.path = sent, o.lease, recordPath(o.cfg.Prefix, o.lease.id, r.id)
		o.requests[r.path] = r
		r.index, r.value = len(b.puts), withIndex(r.encoded, len(b.puts))
		b.puts, b.ops = append(b.puts, r), append(b.ops, clientv3.OpPut(r.path, r.value, onLease))
		size += len(r.value)
	}
	o.batches++
	b.lease, b.id = o.lease, strconv.FormatUint(o.batches, 10)
	b.ops = append(b.ops, clientv3.OpPut(counterPath(o.cfg.Prefix, o.lease.id), b.id, onLease))
}

func (o *owner) send(b *batch) {
	if o.outbox == nil {
		outbox := make(chan *batch, 1)
		o.outbox = outbox
		o.helpers.Go(func() { o.commitAll(outbox) })
	}
	o.batch = b
	o.outbox <- b
}

// commitAll is a helper. It serves every batch, so that its stack grows to gRPC's depth only once.
func (o *owner) commitAll(outbox <-chan *batch) {
	for {
		select {
		case b := <-outbox:
			o.commit(b)
		case <-o.ctx.Done():
			return
		}
	}
}

func (o *owner) commit(b *batch) {
	ctx, cancel := context.WithTimeout(o.ctx, o.cfg.patience())
	defer cancel()
	txn := o.client.Txn(ctx)
	if b.lease != nil {
		// The counter changes only while no batch is in flight.
		counter := counterPath(o.cfg.Prefix, b.lease.id)
		txn = txn.If(clientv3.Compare(clientv3.Version(counter), "=", b.lease.counter)).Then(b.ops...).Else(clientv3.OpGet(counter))
	} else {
		txn = txn.Then(b.ops...)
	}
	answer, err := txn.Commit()
	refusal := o.refusal(err, "write records")
	if err != nil && refusal == nil {
		pause(o.ctx, retryPause)
	}
	o.post(func() {
		switch o.batch = nil; {
		case err == nil:
			o.answered(b, answer)
		case refusal != nil:
			o.refused(b, refusal)
		default:
			o.resend(b)
		}
	})
}

func (o *owner) answered(b *batch, answer *clientv3.TxnResponse) {
	o.contact = o.now
	if b.lease == nil {
		return
	}
	revision := answer.Header.Revision
	if !answer.Succeeded {
		counter := answer.Responses[0].GetResponseRange().Kvs
		if len(counter) == 0 || counter[0].Version != b.lease.counter+1 {
			o.leaseIsGone(b)
			return
		}
		if string(counter[0].Value) != b.id { // a refused batch was applied after all
			b.lease.counter++
			o.resend(b)
			return
		}
		revision = counter[0].ModRevision
	}
	b.lease.counter++
	o.lastPut = revision
	for _, r := range b.puts {
		r.putAt = revision
		o.checkSeen(r)
	}
}

func (o *owner) resend(b *batch) {
	if o.ctx.Err() == nil && (b.lease == nil || b.lease == o.lease) {
		o.send(b)
	} else {
		o.abandon(b)
	}
}

func (o *owner) refused(b *batch, refusal error) {
	if b.lease == nil {
		// Records that cannot be deleted must not be kept alive.
		if o.lease != nil {
			o.lose(o.lease, refusal)
		}
		return
	}
	if errors.Is(refusal, rpctypes.ErrLeaseNotFound) {
		o.leaseIsGone(b)
		return
	}
	// etcd can report a full quota after applying a batch. Requests already seen go
	// on, and the records of the others are deleted when they show.
	for _, r := range b.puts {
		if r.stage == sent {
			o.end(r, refusal)
		}
	}
	o.abandon(b)
}

// leaseIsGone sends b's requests again on a new lease. A process with no records
// learns of a revoke only here, and its callers had no place to lose.
func (o *owner) leaseIsGone(b *batch) {
	again := slices.DeleteFunc(b.puts, func(r *request) bool { return r.stage != sent })
	for _, r := range again {
		delete(o.requests, r.path)
		r.stage, o.unwanted[r.path] = unsent, true
	}
	o.unsent = append(again, o.unsent...)
	o.lose(b.lease, errVanished)
	o.abandon(b)
}

func (o *owner) abandon(b *batch) {
	o.deletesAlone = true
	for _, path := range b.deletes {
		o.unwanted[path] = true
	}
}
