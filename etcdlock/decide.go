package etcdlock

import (
	"errors"
	"maps"
	"slices"

	"github.com/keylock/keylock"
)

// A change is a put, or with no record a delete.
type change struct {
	path   string
	record *record
}

var errVanished = errors.New("the lease was revoked or ran out, or one of its records was deleted or changed")

// apply brings the view up to revision, and decides the requests that this affects.
func (o *owner) apply(changes []change, revision int64) {
	o.view.revision, o.contact = revision, o.now
	var arrived []*request
	obstructed := false
	for _, c := range changes {
		r := o.requests[c.path]
		if o.view.remove(c.path) && r != nil {
			o.lose(r.lease, errVanished)
		}
		if c.record == nil {
			continue
		}
		o.view.add(c.record, o.now)
		obstructed = obstructed || c.record.unreadable != nil
		if r == nil && o.leases[c.record.lease] != nil {
			o.unwanted[c.path] = true // ours, but its call has gone
		} else if r != nil && r.stage == sent {
			r.stage, r.record, r.token = waiting, c.record, c.record.token
			o.tally.joined(r)
			arrived = append(arrived, r)
		}
	}

	suspects := arrived
	if obstructed {
		suspects = slices.Collect(maps.Values(o.requests))
	}
	for _, r := range suspects {
		if r.stage != waiting {
			continue
		}
		if err := o.view.obstacle(r.record); err != nil {
			o.end(r, err)
		}
	}
	for _, p := range o.view.advance(o.now) {
		if r := o.requests[p.record.path]; r != nil && r.stage == waiting {
			o.grant(r, p.claim)
		}
	}
	for _, r := range arrived {
		if r.stage == waiting {
			o.waitOrRefuse(r)
		}
	}
}

func (o *owner) grant(r *request, claim int) {
	r.heldSince[claim] = o.now
	o.tally.granted(o.now.Sub(r.began))
	if r.held++; r.held == len(r.claims) {
		r.stage = holding
		r.lease.holders++
		o.deadlines.clear(r)
		r.answer <- nil
	}
}

// waitOrRefuse judges a request that was just seen behind others.
func (o *owner) waitOrRefuse(r *request) {
	switch {
	case r.NoWait:
		o.end(r, r.blameAwaited(keylock.ErrBusy))
	case r.HasTimeout && o.now.Sub(r.began) >= r.Timeout:
		o.end(r, r.blameAwaited(keylock.ErrTimeout))
	default:
		o.tally.stats.Contended += uint64(len(r.claims) - r.held)
		if r.HasTimeout {
			o.deadlines.set(r, r.began.Add(r.Timeout))
		}
	}
}

// reload applies a full read of the records, in order of token, as the changes that the watch missed.
func (o *owner) reload(records []*record, revision int64) {
	var puts, deletes []change
	gone := maps.Clone(o.view.records)
	for _, r := range records {
		if known := gone[r.path]; known == nil || known.changed != r.changed {
			puts = append(puts, change{r.path, r})
		}
		delete(gone, r.path)
	}
	for path := range gone {
		deletes = append(deletes, change{path: path})
	}
	o.caughtUp = true
	o.apply(append(deletes, puts...), revision)
	for _, r := range o.requests {
		o.checkSeen(r)
	}
}

// checkSeen notices a record that came and went while nobody watched.
func (o *owner) checkSeen(r *request) {
	if r.stage == sent && r.putAt != 0 && r.putAt <= o.view.revision {
		o.lose(r.lease, errVanished)
	}
}
