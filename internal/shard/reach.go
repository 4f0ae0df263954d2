package shard

// How far the detector has to look. Before a request nobody was stuck, so it can be
// stuck only on a cycle through itself. Either end of that can be searched: what it
// waits for, or what waits for it. Trying both in turn, with a growing budget of
// steps, costs about as much as the smaller.

import "slices"

const firstBudget = 16

// suspectLines returns the lines that decide whether j is stuck; none if it cannot be.
func (s *Shard[K, S]) suspectLines(j *Job[K, S]) []*Entry[K, S] {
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
func (s *Shard[K, S]) mayBeJammed() bool {
	if s.lowered {
		f := newForecast(slices.Collect(s.contended.All()))
		s.lowered, s.jammedAt = false, 0
		if slices.ContainsFunc(f.entries, func(e *Entry[K, S]) bool { return len(f.lines[e].waiters) > 0 }) {
			s.jammedAt = s.arrivals
		}
	}
	return s.waiters.First().id <= s.jammedAt
}

// isOnNoCycle reports whether it has met, within budget, every waiter that j may be
// holding up, and none was j's own.
func (j *Job[K, S]) isOnNoCycle(budget int) bool {
	seenJobs, seenWaiters := map[*Job[K, S]]bool{}, map[*Place[K, S]]bool{}
	for todo := []*Job[K, S]{j}; len(todo) > 0; todo = todo[1:] {
		heldUp := todo[0]
		if heldUp == nil || seenJobs[heldUp] {
			continue
		}
		seenJobs[heldUp], todo = true, append(todo, heldUp.parent)
		for _, own := range heldUp.places {
			if budget--; budget < 0 {
				return false
			}
			if !own.isCurrent() {
				continue
			}
			q := own.place.entry.waiters
			w := q.first()
			if own.place.isWaiting() {
				w = q.places.After(&own.place.link)
			}
			for ; w != nil && !seenWaiters[w]; w = q.places.After(&w.link) {
				if budget--; budget < 0 || w.Job() == j {
					return false
				}
				seenWaiters[w], todo = true, append(todo, w.Job())
			}
		}
	}
	return true
}

// linesAhead returns the lines that j waits for, directly or through other jobs. It
// leaves out those that are sure to clear, because no holder waits for anything and
// no waiter will once it is granted.
func (j *Job[K, S]) linesAhead(budget int) (entries []*Entry[K, S], complete bool) {
	var todo []*Entry[K, S]
	seen, waits := map[*Entry[K, S]]bool{}, map[*Job[K, S]]bool{}
	follow := func(j *Job[K, S]) bool {
		if _, met := waits[j]; !met && j != nil {
			if budget -= len(j.waits); budget < 0 {
				return false
			}
			j.prune()
			waits[j] = len(j.waits) > 0
			for _, w := range j.waits {
				if e := w.place.entry; !seen[e] {
					seen[e], todo = true, append(todo, e)
				}
			}
		}
		return waits[j]
	}
	for follow(j); len(todo) > 0 && budget >= 0; todo = todo[1:] {
		e := todo[0]
		if budget -= e.holders.Len(); budget < 0 {
			break
		}
		suspect := e.waiters.several > 0
		for p := range e.holders.All() {
			suspect = follow(p.Job()) || suspect
		}
		if !suspect {
			continue
		}
		if budget -= e.waiters.len(); budget < 0 {
			break
		}
		for p := range e.waiters.places.All() {
			follow(p.Job())
		}
		entries = append(entries, e)
	}
	return entries, budget >= 0
}
