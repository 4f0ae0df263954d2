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
)

type mode int

const (
	weighted mode = iota
	exclusive
	shared
)

// A request is one call, for any number of keys.
type request struct {
	label      string
	keys       []string // normalized, perhaps with duplicates
	mode       mode
	weight     int // 0 unless weighted
	noWait     bool
	hasTimeout bool
	timeout    time.Duration
	badOptions bool
	unlockable bool

	result  result
	atFault int // the index of the key that failed, or -1
}

type place struct {
	*request
	key     string
	arrival int
	holds   bool
	since   time.Duration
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

	contended, timedOut, canceled, rejected, evicted uint64
	waits, failedWaits, holds                        []time.Duration
	seen                                             outcomes
}

func (k *keyState) holders() []*place {
	return slices.DeleteFunc(slices.Clone(k.line), func(p *place) bool { return !p.holds })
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

func (m *contract) ask(r *request, ctxDone bool) {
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
	default:
		m.open = append(m.open, r)
		for i, key := range r.keys {
			if slices.Index(r.keys, key) == i {
				m.join(r, key)
			}
		}
		m.settle()
	}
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
	switch {
	case len(k.waiters()) == 0 && k.fits(r):
		k.line = append(k.line, p)
		m.grant(p)
	case r.noWait:
		m.rejected++
		r.fail(busy, key)
	case r.hasTimeout && r.timeout <= 0:
		m.timedOut++
		r.fail(timeout, key)
	case m.maxWaiters > 0 && len(k.waiters()) == m.maxWaiters:
		m.rejected++
		r.fail(full, key)
	default:
		k.line = append(k.line, p)
		m.contended++
	}
}

func (r *request) fail(why result, key string) {
	if i := slices.Index(r.keys, key); r.result == pending || i < r.atFault {
		r.result, r.atFault = why, i
	}
}

func (m *contract) grant(p *place) {
	m.waits = append(m.waits, m.now-p.since)
	p.holds, p.since = true, m.now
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

func (m *contract) placesOf(r *request) []*place {
	var places []*place
	for i, key := range r.keys {
		if k := m.keys[key]; k != nil && slices.Index(r.keys, key) == i {
			places = append(places, slices.DeleteFunc(slices.Clone(k.line), func(p *place) bool { return p.request != r })...)
		}
	}
	return places
}

// end gives up whatever r holds or awaits.
func (m *contract) end(r *request) {
	m.open = without(m.open, r)
	for _, p := range m.placesOf(r) {
		if p.holds {
			m.holds = append(m.holds, m.now-p.since)
		} else {
			m.canceled++
		}
		m.remove(p)
	}
	m.settle()
}

// settle ends the requests that have failed, and grants those that hold all their keys.
func (m *contract) settle() {
	for _, r := range m.open {
		if r.result != pending && r.result != ok {
			m.end(r)
			return
		}
	}
	for _, r := range m.open {
		if !slices.ContainsFunc(m.placesOf(r), func(p *place) bool { return !p.holds }) {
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

func (m *contract) sleep(d time.Duration) {
	until := m.now + d
	for next := m.nextDue(until); next != nil; next = m.nextDue(until) {
		m.now = next.deadline()
		for p := next; p != nil; p = m.nextDue(m.now) {
			m.timedOut++
			m.seen["timed out after a wait"]++
			p.fail(timeout, p.key)
			m.remove(p)
		}
		m.settle()
	}
	m.now = until
}

func (m *contract) unlock(key string) *request {
	if k := m.keys[key]; k != nil {
		for _, p := range k.holders() {
			if p.unlockable {
				m.end(p.request)
				return p.request
			}
		}
	}
	return nil
}

func (m *contract) close() {
	m.refusing, m.closed, m.maxIdle = true, true, 0
	m.evict()
	for _, p := range m.allWaiters() {
		m.rejected++
		m.seen["waiter failed by Close"]++
		p.fail(closed, p.key)
		m.remove(p)
	}
	m.settle()
}

func without[T comparable](s []T, v T) []T {
	return slices.DeleteFunc(slices.Clone(s), func(other T) bool { return other == v })
}
