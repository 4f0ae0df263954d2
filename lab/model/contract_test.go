package model

// The contract, written again for clarity alone. It shares no code with the library.

import (
	"slices"
	"time"
)

// A result is what a call has come to.
type result string

const (
	pending  result = "pending"
	ok       result = "granted"
	invalid  result = "invalid"
	canceled result = "canceled"
	closed   result = "closed"
	busy     result = "busy"
	timeout  result = "timeout"
	full     result = "queue full"

	// Only a group ends by these.
	failed  result = "fn failed"
	exited  result = "fn exited"
	stopped result = "stopped"

	retried result = "retried" // how an attempt may end
	noRoom  result = "backlog full"
)

type mode int

const (
	weighted mode = iota
	exclusive
	shared
)

// A request is one call, for any number of keys.
type request struct {
	name       string // unique
	label      string
	keys       []string // normalized, perhaps with duplicates
	mode       mode
	weight     int // 0 unless weighted
	priority   int
	noWait     bool
	hasTimeout bool
	timeout    time.Duration
	badOptions bool
	unlockable bool
	task       *task // if it is one

	result  result
	atFault int      // the index of the key that failed, or -1
	places  []*place // one for each distinct key, in a line or not; none if it got to no line
}

type place struct {
	*request
	key     string
	arrival int
	holds   bool
	since   time.Duration
	waited  time.Duration

	// If it was refused or gave up: why, and who else was there.
	why          result
	otherHolders []*place
	otherWaiters int
}

type keyState struct {
	permits int
	line    []*place // holders, then waiters
	since   time.Duration
}

type contract struct {
	limit      map[string]int
	maxWaiters int
	maxIdle    int

	now              time.Duration
	refusing, closed bool
	keys             map[string]*keyState
	inUse, idle      []string // oldest first
	arrivals         int
	open             []*request // those with a place
	groups           []*group

	contended, timedOut, canceled, rejected, evicted uint64
	waits, failedWaits, holds                        []time.Duration
	// The tasks of a group that ends leave their lines in no stated order, so one may be
	// granted on its way out. From then on the totals cannot tell grants from cancels.
	blurred bool
	seen    outcomes
}

func (k *keyState) holders() []*place {
	if n := slices.IndexFunc(k.line, func(p *place) bool { return !p.holds }); n >= 0 {
		return slices.Clone(k.line[:n])
	}
	return slices.Clone(k.line)
}

func (k *keyState) waiters() []*place { return k.line[len(k.holders()):] }

func (k *keyState) fits(r *request) bool {
	total := r.weight
	for _, h := range k.holders() {
		if r.mode == exclusive || h.mode != r.mode {
			return false
		}
		total += h.weight
	}
	return len(k.holders()) == 0 || total <= k.permits
}

// accepts reports whether r gets as far as a line, and otherwise gives it its result.
func (m *contract) accepts(r *request, ctxDone bool) bool {
	r.result, r.atFault = pending, -1
	tooHeavy := slices.IndexFunc(r.keys, func(key string) bool { return m.limit[key] < max(1, r.weight) })
	switch {
	case r.badOptions:
		r.result = invalid
	case tooHeavy >= 0:
		r.result, r.atFault = invalid, tooHeavy
	case ctxDone:
		r.result = canceled
	case m.refusing:
		r.result = closed
	}
	return r.result == pending
}

func (m *contract) ask(r *request, ctxDone bool) {
	if !m.accepts(r, ctxDone) {
		return
	}
	m.open = append(m.open, r)
	for i, key := range r.keys {
		if slices.Index(r.keys, key) == i {
			m.join(r, key)
		}
	}
	m.settle()
}

func (m *contract) join(r *request, key string) {
	k := m.keys[key]
	if k == nil {
		k = &keyState{since: m.now}
		m.keys[key], m.inUse, m.idle = k, append(m.inUse, key), without(m.idle, key)
	}
	if k.permits != m.limit[key] && len(k.waiters()) > 0 {
		m.seen["limit changed under waiters"]++
	}
	k.permits = m.limit[key]
	m.promote(k)

	m.arrivals++
	p := &place{request: r, key: key, arrival: m.arrivals, since: m.now}
	r.places = append(r.places, p)
	passed := len(where(k.waiters(), func(w *place) bool { return w.priority < r.priority }))
	switch {
	case passed == len(k.waiters()) && k.fits(r):
		m.seen.note(passed > 0, "granted at once by priority")
		k.line = slices.Insert(k.line, len(k.line)-passed, p)
		m.grant(p)
	case r.noWait:
		m.rejected++
		m.refuse(p, busy)
	case r.hasTimeout && r.timeout <= 0:
		m.timedOut++
		m.refuse(p, timeout)
	case m.maxWaiters > 0 && len(k.waiters()) == m.maxWaiters:
		m.seen.note(passed > 0, "full line refused a priority")
		m.rejected++
		m.refuse(p, full)
	default:
		m.seen.note(0 < passed && passed < len(k.waiters()), "joined the middle of a line")
		k.line = slices.Insert(k.line, len(k.line)-passed, p)
		m.contended++
	}
}

// refuse ends the wait of p, and so fails its request.
func (m *contract) refuse(p *place, why result) {
	m.endWait(p, why)
	p.fail(why, p.key)
}

func (m *contract) endWait(p *place, why result) {
	k := m.keys[p.key]
	p.why, p.waited = why, m.now-p.since
	p.otherHolders, p.otherWaiters = k.holders(), len(without(k.waiters(), p))
}

// refresh applies the limits of the keys that have waiters.
func (m *contract) refresh() {
	for key, k := range m.keys {
		if waiters := len(k.waiters()); waiters > 0 && m.limit[key] > 0 {
			m.seen.note(m.limit[key] < k.permits, "Refresh lowered a limit")
			k.permits = m.limit[key]
			m.promote(k)
			m.seen.note(len(k.waiters()) < waiters, "Refresh woke a waiter")
		}
	}
	m.settle()
}

func (r *request) fail(why result, key string) {
	if i := slices.Index(r.keys, key); r.result == pending || i < r.atFault {
		r.result, r.atFault = why, i
	}
}

func (m *contract) grant(p *place) {
	p.holds, p.waited, p.since = true, m.now-p.since, m.now
	m.waits = append(m.waits, p.waited)
}

func (m *contract) promote(k *keyState) {
	for !m.closed && len(k.waiters()) > 0 && k.fits(k.waiters()[0].request) {
		p := k.waiters()[0]
		m.seen["granted after a wait"]++
		if p.weight > k.permits {
			m.seen["too heavy, served alone"]++
		}
		m.grant(p)
	}
}

func (m *contract) remove(p *place) {
	k := m.keys[p.key]
	k.line = without(k.line, p)
	if !p.holds {
		m.failedWaits = append(m.failedWaits, m.now-p.since)
	}
	m.promote(k)
	if len(k.line) == 0 {
		delete(m.keys, p.key)
		m.inUse, m.idle = without(m.inUse, p.key), append(m.idle, p.key)
		m.evict()
	}
}

func (m *contract) evict() {
	for len(m.idle) > max(0, m.maxIdle) {
		m.idle = m.idle[1:]
		m.evicted++
		m.seen["evicted"]++
	}
}

// placesOf returns the places of r that are still in a line.
func (m *contract) placesOf(r *request) []*place {
	return where(r.places, func(p *place) bool { return m.keys[p.key] != nil && slices.Contains(m.keys[p.key].line, p) })
}

// end gives up whatever r holds or awaits.
func (m *contract) end(r *request) {
	m.leave(r)
	m.settle()
}

func (m *contract) leave(r *request) {
	m.open = without(m.open, r)
	for _, p := range m.placesOf(r) {
		if p.holds {
			m.holds = append(m.holds, m.now-p.since)
		} else {
			m.canceled++
			m.endWait(p, canceled)
		}
		m.remove(p)
	}
}

func (r *request) hasFailed() bool { return r.result != pending && r.result != ok }

// settle ends the requests that have failed, and grants those that hold all their keys.
func (m *contract) settle() {
	m.endGroupsOfDeniedTasks()
	for _, r := range where(m.open, (*request).hasFailed) {
		m.leave(r)
	}
	for _, r := range m.open {
		if !slices.ContainsFunc(r.places, func(p *place) bool { return !p.holds }) {
			r.result = ok
		}
	}
}

func (m *contract) allWaiters() []*place {
	var all []*place
	for _, key := range m.inUse {
		all = append(all, m.keys[key].waiters()...)
	}
	return all
}

// oldest returns the greatest age among places.
func (m *contract) oldest(places []*place) (age time.Duration) {
	for _, p := range places {
		age = max(age, m.now-p.since)
	}
	return age
}

func (p *place) deadline() time.Duration { return p.since + p.timeout }

// nextDue returns the waiter that times out first, if one does by until.
func (m *contract) nextDue(until time.Duration) *place {
	var first *place
	for _, p := range m.allWaiters() {
		if p.hasTimeout && p.deadline() <= until &&
			(first == nil || p.deadline() < first.deadline() || p.deadline() == first.deadline() && p.arrival < first.arrival) {
			first = p
		}
	}
	return first
}

// sleep moves the time on by d, or to the next deadline if that is sooner, and returns how far.
func (m *contract) sleep(d time.Duration) time.Duration {
	if next := m.nextDue(m.now + d); next != nil {
		d = next.deadline() - m.now
	}
	for _, g := range m.groups {
		for _, t := range where(g.unfinished, (*task).isRetrying) {
			d = min(d, t.retryAt-m.now)
		}
	}
	m.now += d
	m.wakeRetries()
	for p := m.nextDue(m.now); p != nil; p = m.nextDue(m.now) {
		m.timedOut++
		m.seen["timed out after a wait"]++
		m.refuse(p, timeout)
		m.remove(p)
	}
	m.settle()
	return d
}

// unlock ends and returns the oldest hold of key that is like the request, or any if that is nil.
func (m *contract) unlock(key string, like *request) *request {
	k := m.keys[key]
	if k == nil {
		return nil
	}
	holds := where(k.holders(), func(p *place) bool { return p.unlockable })
	i := slices.IndexFunc(holds, func(p *place) bool {
		return like == nil || !like.badOptions && p.mode == like.mode && p.weight == like.weight && (like.label == "" || like.label == p.label)
	})
	among := "among few"
	if len(k.holders()) > 16 {
		among = "among many"
	}
	m.seen.note(i < 0 && len(holds) > 0, "UnlockAs matched none "+among)
	m.seen.note(i > 0, "UnlockAs passed a hold "+among)
	if i < 0 {
		return nil
	}
	m.end(holds[i].request)
	return holds[i].request
}

func (m *contract) close() {
	m.refusing, m.closed, m.maxIdle = true, true, 0
	m.evict()
	for _, p := range m.allWaiters() {
		m.rejected++
		m.seen["waiter failed by Close"]++
		m.refuse(p, closed)
		m.remove(p)
	}
	m.settle()
}

func where[T any](s []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(s), func(v T) bool { return !keep(v) })
}

func without[T comparable](s []T, v T) []T {
	return where(s, func(other T) bool { return other != v })
}
