package rules

import (
	"container/list"
	"slices"
	"time"
)

// A Batch is one transaction. One is under way at a time, and carries the releases
// and requests that came during the last.
//
// A batch with no answer may still be applied, at any later time. So one that puts
// is applied only if its lease's counter has counted exactly After batches, and then
// advances it. Of all the batches sent with one After, at most one is applied, and a
// late one cannot bring a released record back. Each takes its Puts from the front of
// the queue, so the Seq of its last, which the counter keeps, tells what it stored.
// Deletes need no guard, because no ID is used twice.
type Batch struct {
	Deletes  []ID
	Puts     []*Request // in order of Seq
	Lease    *Lease     // of the Puts
	After    int64
	Patience time.Duration

	bytes int
}

// A Counter is what the store keeps on a lease. It is zero if there is none.
type Counter struct {
	Batches int64
	LastSeq uint64
}

// A batch is kept small, since renewals may share a slow link with it. One request can be larger.
const (
	maxBatchOps   = 126
	maxBatchBytes = 32 << 10
)

type writer struct {
	queue   list.List // of *Request, in order of Seq
	deletes []ID      // in order of release, until the store has answered; never written over
	batch   *Batch    // under way
	writes  Retry

	overhead, maxOps, maxBytes int
	deletesAlone               bool // the last batch failed, perhaps because of its puts
}

// Writing reports whether a batch is under way.
func (m *Machine) Writing() bool { return m.batch != nil }

// Unwanted lists the records that are given up here, but perhaps not yet in the
// store. Any goroutine may read the result.
func (m *Machine) Unwanted() []ID { return slices.Clip(m.deletes) }

// Stray has a record deleted if it is on a lease of this process. It stands for no
// request: its batch was applied after its caller had left.
func (m *Machine) Stray(id ID) {
	if slices.ContainsFunc(m.leases, func(l *Lease) bool { return l.ID == id.Lease }) {
		m.discard(id)
	}
}

func (m *Machine) withdraw(r *Request) {
	if r.Lease != nil {
		delete(m.sent, r.ID())
		m.discard(r.ID())
	}
}

func (m *Machine) discard(id ID) {
	m.deletes = append(m.deletes, id)
	m.Withdrawn(id)
}

// write gives deletes and puts half of a batch each, if they need it, so that neither starves.
func (m *Machine) write(mayPut bool) {
	puts := m.queue.Len()
	if !mayPut || m.lease == nil || m.deletesAlone && len(m.deletes) > 0 {
		puts = 0
	}
	if m.batch != nil || puts+len(m.deletes) == 0 || !m.Reached(m.writes.At) {
		return
	}
	n := min(len(m.deletes), max(m.maxOps/2, m.maxOps-puts), max(1, m.maxBytes/m.overhead))
	b := &Batch{Deletes: m.deletes[:n:n], Patience: m.Patience(&m.writes), bytes: n * m.overhead}
	for e := m.queue.Front(); len(b.Puts) < min(puts, m.maxOps-n); e = e.Next() {
		r := e.Value.(*Request)
		if len(b.Puts) > 0 && b.bytes+m.overhead+r.Bytes > m.maxBytes {
			break
		}
		r.Lease, b.Lease, b.After = m.lease, m.lease, m.lease.batches
		m.sent[r.ID()] = r
		b.Puts, b.bytes = append(b.Puts, r), b.bytes+m.overhead+r.Bytes
	}
	m.batch, m.deletesAlone = b, false
	m.effects.Write(b)
}

// Written answers Write. If the batch was not applied, found is its lease's counter.
// It returns the requests that are now known to be stored.
func (m *Machine) Written(applied bool, found Counter) (stored []*Request) {
	b := m.batch
	m.batch, m.writes, m.maxBytes = nil, Retry{}, min(maxBatchBytes, 2*m.maxBytes+1)
	if applied {
		m.deletes = m.deletes[len(b.Deletes):]
	}
	if b.Lease == nil || b.Lease != m.lease {
		return nil
	}
	if applied {
		found = Counter{b.After + 1, b.Puts[len(b.Puts)-1].Seq}
	} else if found.Batches != b.After+1 {
		m.lose(b.Lease, errLeaseGone)
		return nil
	}
	b.Lease.batches++
	for e := m.queue.Front(); e != nil && e.Value.(*Request).Seq <= found.LastSeq; e = m.queue.Front() {
		r := e.Value.(*Request)
		unlink(&m.queue, &r.inQueue)
		r.stage, stored = Stored, append(stored, r)
	}
	return stored
}

// WriteFailed answers Write. What is still wanted goes in a later batch.
func (m *Machine) WriteFailed(f *Failure) {
	b := m.batch
	m.batch, m.deletesAlone = nil, true
	ops := len(b.Deletes) + len(b.Puts)
	switch {
	case f.Kind == LeaseGone:
		m.lose(b.Lease, errLeaseGone)
	case f.Kind == TooManyOps && ops > 2:
		m.maxOps = max(2, ops*2/3)
	case f.Kind == TooLarge && ops > 1:
		m.maxBytes = b.bytes / 2
	case f.Kind == Silence:
		m.maxBytes /= 2
		m.BackOff(&m.writes, f)
	case f.Kind == Passing:
		m.BackOff(&m.writes, f)
	default:
		m.refused(b, f.Err)
	}
}

func (m *Machine) refused(b *Batch, why error) {
	// A refusal can come after the batch was applied. Requests that have joined their
	// lines go on, and the records of the others are deleted when they show.
	for _, r := range b.Puts {
		if r.stage == Queued {
			m.End(r, why)
		}
	}
	if len(b.Puts) > 0 {
		return
	}
	// Records that cannot be deleted must not be kept alive.
	m.deletes = m.deletes[len(b.Deletes):]
	if m.lease != nil && slices.ContainsFunc(b.Deletes, func(id ID) bool { return id.Lease == m.lease.ID }) {
		m.lose(m.lease, why)
	}
}
