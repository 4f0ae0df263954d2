package shard

// How a shard refuses a request that could never be granted. reach.go finds the lines
// that matter, forecast.go plays them forward, and cycle.go finds who is to blame.

import "slices"

// A Job is one request, for one key or several, on a coordinator that detects
// deadlocks. Its parent is the job in whose callback it was made. A job keeps its
// holds for as long as it, or any job below it, has a place waiting.
//
// Nothing tells a job that a place has moved on, so its stubs may be stale.
type Job[K comparable, S any] struct {
	parent *Job[K, S]
	places []stub[K, S] // its own
	waits  []stub[K, S] // those that had to wait, its own and those of the jobs below it
}

// isWithin reports whether j is outer or was made, at any depth, in outer's callback.
func (j *Job[K, S]) isWithin(outer *Job[K, S]) bool {
	for ; j != nil; j = j.parent {
		if j == outer {
			return true
		}
	}
	return false
}

func (j *Job[K, S]) adopt(p *Place[K, S]) {
	p.Notes.job, j.places = j, append(j.places, p.stub())
	for outer := j; outer != nil && p.isWaiting(); outer = outer.parent {
		if len(outer.waits) == cap(outer.waits) {
			outer.prune()
			outer.waits = slices.Grow(outer.waits, len(outer.waits)) // so that pruning is rare
		}
		outer.waits = append(outer.waits, p.stub())
	}
}

func (j *Job[K, S]) prune() {
	j.waits = slices.DeleteFunc(j.waits, func(s stub[K, S]) bool { return !s.isCurrent() || !s.place.isWaiting() })
}

// Detect makes a job of places, within parent if that is not nil, and refuses one that
// can never be granted. If any is refused, those still waiting leave their lines. Places
// that are joining do so in this same step, so no other request ever sees a cycle that
// is about to be refused.
func (s *Shard[K, S]) Detect(parent *Job[K, S], places []*Place[K, S], joining bool) {
	j, refused := &Job[K, S]{parent: parent}, false
	for _, p := range places {
		if joining {
			s.Acquire(p)
		}
		if p.isInLine() {
			j.adopt(p)
		} else {
			refused = true
		}
	}
	if !refused && !s.refuseIfStuck(j, joining) {
		return
	}
	for _, p := range places {
		if p.isWaiting() {
			s.dismiss(p, Withdrawn)
		}
	}
}

func (s *Shard[K, S]) refuseIfStuck(j *Job[K, S], joining bool) bool {
	entries := s.suspectLines(j)
	if len(entries) == 0 {
		return false
	}
	f := newForecast(entries)
	i := slices.IndexFunc(j.places, func(own stub[K, S]) bool { return f.isStuck(own.place) })
	if i < 0 {
		return false
	}
	p := j.places[i].place
	p.Notes.Cycle = f.cycleFrom(p)
	if joining { // refused at once: it never waited, and nobody can move up
		s.tally.Contended--
		s.dequeue(p)
		s.refuse(p, Deadlocked)
	} else {
		s.dismiss(p, Deadlocked)
	}
	return true
}
