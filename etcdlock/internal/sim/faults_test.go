package sim

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/keylock/keylock/cluster/store"
)

type fault uint

const (
	drops fault = 1 << iota // requests and replies
	delays
	repeats
	refusals // of batches, some of which are applied all the same
	smallTxns
	skips // of watch events
	deafness
	compactions
	stalls // of an owner
	pauses // of a whole process
	cuts
	revokes
	evictions // of one record, by hand
	restarts
	jams       // of a proxy
	faultKinds = iota
)

func (w *world) strikes(f fault, oneIn int) bool { return !w.calm && w.faults&f != 0 && w.oneIn(oneIn) }

// injectFaults brings on the faults that belong to no message.
func (w *world) injectFaults() {
	if w.calm {
		return
	}
	w.after(w.upTo(beat), w.injectFaults)
	p, until := w.processes[len(w.processes)-1-w.rng.IntN(2)], w.now.Add(w.upTo(2*ttl))
	switch {
	case w.strikes(stalls, 12):
		w.logf("%s's owner stalls for %v", p.name, until.Sub(w.now))
		p.stalledUntil = later(p.stalledUntil, until)
	case w.strikes(pauses, 16):
		w.logf("%s pauses for %v", p.name, until.Sub(w.now))
		p.pausedUntil = later(p.pausedUntil, until)
	case w.strikes(cuts, 12):
		w.logf("%s is cut off for %v", p.name, until.Sub(w.now))
		p.cutUntil = until
	case w.strikes(jams, 6):
		p.jam()
	case w.strikes(compactions, 4):
		w.etcd.compact()
	case w.strikes(revokes, 12) && len(w.etcd.leases) > 0:
		w.etcd.endLease(pick(w, slices.Sorted(maps.Keys(w.etcd.leases))), byHand)
	case w.strikes(evictions, 6) && len(w.etcd.records) > 0:
		w.etcd.evict(pick(w, slices.Sorted(maps.Keys(w.etcd.records))))
	case w.strikes(restarts, 20) && !p.closing:
		p.close(w.oneIn(2))
		w.start()
	}
}

func pick[T any](w *world, from []T) T { return from[w.rng.IntN(len(from))] }

// carry takes one message between p and the store.
func (p *process) carry(arrive func()) {
	w := p.world
	switch {
	case w.now.Before(p.cutUntil), w.strikes(drops, 15):
	case w.strikes(delays, 15):
		w.after(w.upTo(pick(w, []time.Duration{beat, ttl, 2 * ttl})), arrive)
	default:
		w.after(w.upTo(10*time.Millisecond), arrive)
	}
}

var (
	silence   = &store.Failure{Kind: store.Silence, Err: errors.New("no answer")}
	leaseGone = &store.Failure{Kind: store.LeaseGone, Err: errors.New("no such lease")}
	tooMany   = &store.Failure{Kind: store.TooMany, Err: errors.New("too many operations")}
	noSpace   = &store.Failure{Kind: store.Final, Err: errors.New("no space")}
	compacted = &store.Failure{Err: errors.New("compacted")}
)

// ask has the store serve a call any number of times, and gives p one answer.
func ask[T any](p *process, patience time.Duration, serve func() (T, *store.Failure), answer func(T, *store.Failure)) {
	w, once := p.world, answerOnce(p, patience, answer)
	send := func() {
		p.carry(func() {
			value, f := serve()
			p.carry(func() { once(value, f) })
		})
	}
	if send(); w.strikes(repeats, 8) {
		w.after(w.upTo(pick(w, []time.Duration{time.Millisecond, beat})), send)
	}
}

// answerOnce passes on the first reply to a call, or silence if none comes in time.
func answerOnce[T any](p *process, patience time.Duration, answer func(T, *store.Failure)) (reply func(T, *store.Failure)) {
	answered := false
	reply = func(value T, f *store.Failure) {
		if !answered {
			answered = true
			p.whenRunning(func() { answer(value, f) })
		}
	}
	p.after(patience, func() { reply(*new(T), silence) })
	return reply
}
