package keylock

// How a shard refuses a request that could never be granted. reach.go finds the lines
// that matter, forecast.go plays them forward, and cycle.go says what went wrong.

import "slices"

// A job is one request, for one key or several, on a coordinator that detects
// deadlocks. Its parent is the job in whose callback it was made. A job keeps its
// holds for as long as it, or any job below it, has a ticket waiting.
//
// Nothing tells a job that a ticket has moved on, so its stubs may be stale.
type job[K comparable] struct {
	parent  *job[K]
	tickets []stub[K] // its own
	waits   []stub[K] // those that had to wait, its own and those of the jobs below it
}

// isWithin reports whether j is outer or was made, at any depth, in outer's callback.
func (j *job[K]) isWithin(outer *job[K]) bool {
	for ; j != nil; j = j.parent {
		if j == outer {
			return true
		}
	}
	return false
}

func (j *job[K]) adopt(t *ticket[K]) {
	t.notes.job, j.tickets = j, append(j.tickets, t.stub())
	for outer := j; outer != nil && t.isWaiting(); outer = outer.parent {
		if len(outer.waits) == cap(outer.waits) {
			outer.prune()
			outer.waits = slices.Grow(outer.waits, len(outer.waits)) // so that pruning is rare
		}
		outer.waits = append(outer.waits, t.stub())
	}
}

func (j *job[K]) prune() {
	j.waits = slices.DeleteFunc(j.waits, func(s stub[K]) bool { return !s.isCurrent() || !s.ticket.isWaiting() })
}

// watch gives tickets to j, and refuses one that can never be granted. If any is
// refused, those still waiting leave their lines. Tickets that are joining do so in
// this same step, so no other request ever sees a cycle that is about to be refused.
func (s *shard[K]) watch(j *job[K], tickets []*ticket[K], joining bool) {
	refused := false
	for _, t := range tickets {
		if joining {
			s.acquire(t)
		}
		if t.isInLine() {
			j.adopt(t)
		} else {
			refused = true
		}
	}
	if !refused && !s.refuseIfStuck(j, joining) {
		return
	}
	for _, t := range tickets {
		if t.isWaiting() {
			s.dismiss(t, withdrawn)
		}
	}
}

func (s *shard[K]) refuseIfStuck(j *job[K], joining bool) bool {
	entries := s.suspectLines(j)
	if len(entries) == 0 {
		return false
	}
	f := newForecast(entries)
	i := slices.IndexFunc(j.tickets, func(own stub[K]) bool { return f.isStuck(own.ticket) })
	if i < 0 {
		return false
	}
	t := j.tickets[i].ticket
	t.notes.cycle = f.cycleFrom(t)
	if joining { // refused at once: it never waited, and nobody can move up
		s.tally.contended--
		s.dequeue(t)
		s.refuse(t, deadlocked)
	} else {
		s.dismiss(t, deadlocked)
	}
	return true
}
