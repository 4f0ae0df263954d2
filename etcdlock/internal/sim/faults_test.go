package sim

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/keylock/keylock/etcdlock/internal/rules"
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
		w.store.compact()
	case w.strikes(revokes, 12) && len(w.store.leases) > 0:
		w.store.endLease(pick(w, slices.Sorted(maps.Keys(w.store.leases))), byHand)
	case w.strikes(evictions, 6) && len(w.store.records) > 0:
		w.store.evict(pick(w, slices.Sorted(maps.Keys(w.store.records))))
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
	silence   = &rules.Failure{Kind: rules.Silence, Err: errors.New("no answer")}
	leaseGone = &rules.Failure{Kind: rules.LeaseGone, Err: errors.New("no such lease")}
	tooMany   = &rules.Failure{Kind: rules.TooManyOps, Err: errors.New("too many operations")}
	noSpace   = &rules.Failure{Kind: rules.Final, Err: errors.New("no space")}
	compacted = &rules.Failure{Err: errors.New("compacted")}
)

// ask has the store serve a call any number of times, and gives p one answer.
func ask[T any](p *process, patience time.Duration, serve func() (T, *rules.Failure), answer func(T, *rules.Failure)) {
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
func answerOnce[T any](p *process, patience time.Duration, answer func(T, *rules.Failure)) (reply func(T, *rules.Failure)) {
	answered := false
	reply = func(value T, f *rules.Failure) {
		if !answered {
			answered = true
			p.whenRunning(func() { answer(value, f) })
		}
	}
	p.after(patience, func() { reply(*new(T), silence) })
	return reply
}
