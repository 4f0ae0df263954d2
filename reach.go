package keylock

// How far the detector has to look. Before a request nobody was stuck, so it can be
// stuck only on a cycle through itself. Either end of that can be searched: what it
// waits for, or what waits for it. Trying both in turn, with a growing budget of
// steps, costs about as much as the smaller.

import "slices"

const firstBudget = 16

// suspectLines returns the lines that decide whether j is stuck; none if it cannot be.
func (s *shard[K]) suspectLines(j *job[K]) []*entry[K] {
	if len(j.waits) == 0 {
		return nil
	}
	mayBeJammed := s.mayBeJammed()
	for budget := firstBudget; ; budget *= 2 {
		if !mayBeJammed && j.isOnNoCycle(budget) {
			return nil
		}
		if entries, complete := j.linesAhead(budget); complete {
			return entries
		}
	}
}

// mayBeJammed reports whether a lowered limit may have left waiters stuck with no request
// to blame. Another can then be stuck behind them without a cycle of its own. It plays
// every line forward once after each lowering, and a jam lasts only while a waiter of
// that time remains.
func (s *shard[K]) mayBeJammed() bool {
	if s.lowered {
		f := newForecast(slices.Collect(s.contended.all()))
		s.lowered, s.jammedAt = false, 0
		if slices.ContainsFunc(f.entries, func(e *entry[K]) bool { return len(f.lines[e].waiters) > 0 }) {
			s.jammedAt = s.arrivals
		}
	}
	return s.waiters.first().id <= s.jammedAt
}

// isOnNoCycle reports whether it has met, within budget, every waiter that j may be
// holding up, and none was j's own.
func (j *job[K]) isOnNoCycle(budget int) bool {
	seenJobs, seenWaiters := map[*job[K]]bool{}, map[*ticket[K]]bool{}
	for todo := []*job[K]{j}; len(todo) > 0; todo = todo[1:] {
		heldUp := todo[0]
		if heldUp == nil || seenJobs[heldUp] {
			continue
		}
		seenJobs[heldUp], todo = true, append(todo, heldUp.parent)
		for _, own := range heldUp.tickets {
			if budget--; budget < 0 {
				return false
			}
			if !own.isCurrent() {
				continue
			}
			q := own.ticket.entry.waiters
			w := q.first()
			if own.ticket.isWaiting() {
				w = q.tickets.after(&own.ticket.link)
			}
			for ; w != nil && !seenWaiters[w]; w = q.tickets.after(&w.link) {
				if budget--; budget < 0 || w.job() == j {
					return false
				}
				seenWaiters[w], todo = true, append(todo, w.job())
			}
		}
	}
	return true
}

// linesAhead returns the lines that j waits for, directly or through other jobs. It
// leaves out those that are sure to clear, because no holder waits for anything and
// no waiter will once it is granted.
func (j *job[K]) linesAhead(budget int) (entries []*entry[K], complete bool) {
	var todo []*entry[K]
	seen, waits := map[*entry[K]]bool{}, map[*job[K]]bool{}
	follow := func(j *job[K]) bool {
		if _, met := waits[j]; !met && j != nil {
			if budget -= len(j.waits); budget < 0 {
				return false
			}
			j.prune()
			waits[j] = len(j.waits) > 0
			for _, w := range j.waits {
				if e := w.ticket.entry; !seen[e] {
					seen[e], todo = true, append(todo, e)
				}
			}
		}
		return waits[j]
	}
	for follow(j); len(todo) > 0 && budget >= 0; todo = todo[1:] {
		e := todo[0]
		if budget -= e.holders.len; budget < 0 {
			break
		}
		suspect := e.waiters.several > 0
		for t := range e.holders.all() {
			suspect = follow(t.job()) || suspect
		}
		if !suspect {
			continue
		}
		if budget -= e.waiters.len(); budget < 0 {
			break
		}
		for t := range e.waiters.tickets.all() {
			follow(t.job())
		}
		entries = append(entries, e)
	}
	return entries, budget >= 0
}
