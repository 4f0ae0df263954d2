package view

import (
	"cmp"
	"maps"
	"slices"

	"github.com/keylock/keylock/cluster/store"
)

// own is this process's requests, from their first batch until their leave.
type own struct {
	requests map[store.ID]*request
	leases   map[int64]bool // that it has written on

	unconfirmed []store.ID // not yet known to be stored, in order
	undecided   []*Record  // past confirmed, in order
	released    []*Record  // on their way out
	news        []store.News
}

type request struct {
	record *Record // nil until it is seen
	joined bool    // it has been told its place
}

// Writing says that t is about to be sent. If it puts, Written or WriteFailed must follow.
func (v *View) Writing(t Txn) {
	for _, id := range t.Deletes {
		if r := v.requests[id]; r != nil && r.record != nil {
			v.released = append(v.released, r.record)
		}
		delete(v.requests, id)
	}
	for _, put := range t.Puts {
		if id := (store.ID{Lease: t.Lease, Seq: put.Seq}); v.requests[id] == nil {
			v.requests[id], v.leases[t.Lease], v.unconfirmed = new(request), true, append(v.unconfirmed, id)
		}
	}
	v.released = slices.DeleteFunc(v.released, func(r *Record) bool { return !r.listed })
	v.unconfirmed = slices.DeleteFunc(v.unconfirmed, func(id store.ID) bool { return v.requests[id] == nil })
	if len(t.Puts) > 0 {
		v.expectWrite()
	}
}

// Written says that the records of last's lease are stored up to last, and gives the
// census that was taken then.
func (v *View) Written(last store.ID, c Census) {
	v.writeTook, v.writing = v.now.Sub(v.writeSent), false
	var stored []store.ID
	v.unconfirmed = slices.DeleteFunc(v.unconfirmed, func(id store.ID) bool {
		if id.Lease != last.Lease || id.Seq > last.Seq {
			return false
		}
		stored = append(stored, id)
		return true
	})
	v.expect(check{c, stored, v.released})
	v.released = nil
}

// requestOf returns the request that r stands for, or nil.
func (o *own) requestOf(r *Record) *request {
	if req := o.requests[r.ID]; req != nil && req.record == r {
		return req
	}
	return nil
}

func (o *own) tell(id store.ID, state store.State, err error) {
	o.news = append(o.news, store.News{ID: id, State: state, Err: err})
}

func (o *own) tellInLine(r *Record, holding ...int) {
	o.news = append(o.news, store.News{ID: r.ID, State: store.InLine, Token: r.token(), Claims: holding})
}

func (o *own) inOrder() []store.ID { return slices.SortedFunc(maps.Keys(o.requests), CompareIDs) }

// CompareIDs orders records as their etcd keys are.
func CompareIDs(a, b store.ID) int {
	return cmp.Or(cmp.Compare(a.Lease, b.Lease), cmp.Compare(a.Seq, b.Seq))
}
