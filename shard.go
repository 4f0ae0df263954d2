package keylock

import "time"

// A shard is all state of some keys, and the rules that change it. Tickets and the
// time go in, and verdicts come out in one list. It knows no channel, goroutine
// or clock, and the scripts in testdata drive it as an owner does.
type shard[K comparable] struct {
	out []notice[K] // in order; whoever drives the shard empties it

	epoch      time.Time
	maxWaiters int

	now              time.Duration // since epoch
	draining, closed bool
	arrivals         uint64 // the id of the latest ticket
	lowered          bool   // a line with waiters has had its limit lowered since the detector looked
	jammedAt         uint64 // arrivals when it last found a jam

	keys             table[K]
	contended        list[entry[K]]  // the entries that have waiters
	holders, waiters list[ticket[K]] // of all keys, oldest first
	deadlines        deadlines[K]
	unlockIndexes    map[*entry[K]]*unlockIndex[K]
	tally            tally
}

// A notice is an answer for a ticket's sender.
type notice[K comparable] struct {
	ticket  *ticket[K]
	verdict verdict
}

func (s *shard[K]) init(epoch time.Time, maxWaiters, maxIdle int) {
	s.epoch, s.maxWaiters, s.deadlines.floor = epoch, maxWaiters, never
	s.keys.init(maxIdle)
}

// tick moves the time on, and fails the waiters whose deadline has come.
func (s *shard[K]) tick(now time.Duration) {
	if s.now = now; now >= s.deadlines.floor {
		s.expire()
	}
}

func (s *shard[K]) expire() {
	for t := s.deadlines.due(s.now); t != nil; t = s.deadlines.due(s.now) {
		s.dismiss(t, timedOut)
	}
}

// acquire grants t its key, refuses it, or puts it in line.
func (s *shard[K]) acquire(t *ticket[K]) {
	if t.since, t.waited = s.now, false; s.draining {
		s.decide(t, closed)
		return
	}
	e := s.keys.use(t.key, t.keyIsCopy, s.now)
	if t.permits != e.permits {
		s.setPermits(e, t.permits)
	}
	s.arrivals++
	t.id, t.entry, t.key = s.arrivals, e, e.key
	switch {
	case e.holders.len == 0 || e.admits(&t.Request):
		s.grant(t)
	case t.NoWait:
		s.refuse(t, busy)
	case t.HasTimeout && t.Timeout == 0:
		s.refuse(t, timedOut)
	case s.maxWaiters > 0 && e.waiters.len() >= s.maxWaiters:
		s.refuse(t, queueFull)
	default:
		s.enqueue(t)
	}
}

// release ends a hold, and grants those who then fit.
func (s *shard[K]) release(t *ticket[K]) {
	e := t.entry
	e.removeHolder(t)
	s.holders.remove(&t.shardLink)
	s.tally.holdTime.Observe(s.now - t.since)
	t.id, t.entry = 0, nil
	if e.waiters.len() > 0 {
		s.advance(e)
	} else if e.holders.len == 0 {
		if len(s.unlockIndexes) > 0 {
			delete(s.unlockIndexes, e)
		}
		s.keys.retire(e)
	}
}

// leave gives t back to its sender, whether it holds, waits or was refused.
func (s *shard[K]) leave(t *ticket[K]) {
	switch {
	case t.isWaiting():
		s.dismiss(t, withdrawn)
	case t.isInLine():
		s.release(t)
	}
	s.tell(t, left)
}

// refresh changes the limit of key, if it is in use.
func (s *shard[K]) refresh(key K, permits int) {
	if e := s.keys.find(key); e != nil {
		s.setPermits(e, permits)
	}
}

func (s *shard[K]) setPermits(e *entry[K], permits int) {
	if permits < e.permits && e.waiters.len() > 0 {
		s.lowered = true
	}
	e.permits = permits
	s.advance(e)
}

// drain refuses new tickets from now on.
func (s *shard[K]) drain() { s.draining = true }

// close also refuses the waiters, granting none of them, and keeps no idle key.
func (s *shard[K]) close() {
	s.draining, s.closed = true, true
	for s.waiters.len > 0 {
		s.drop(s.waiters.first(), closed)
	}
	s.keys.keepNoIdle()
}

// advance grants the waiters at the head of e's line for as long as they fit.
func (s *shard[K]) advance(e *entry[K]) {
	for !e.isFull() {
		t := e.next()
		if t == nil {
			return
		}
		s.dequeue(t)
		s.grant(t)
	}
}

func (s *shard[K]) grant(t *ticket[K]) {
	t.entry.addHolder(t)
	s.holders.push(&t.shardLink, t)
	s.tally.waitTime.Observe(s.now - t.since)
	s.decide(t, granted)
}

func (s *shard[K]) enqueue(t *ticket[K]) {
	e := t.entry
	if e.addWaiter(t); e.waiters.len() == 1 {
		s.contended.push(&e.waiters.contendedLink, e)
	}
	s.waiters.push(&t.shardLink, t)
	if expires(t) {
		s.deadlines.add(t)
	}
	s.tally.contended++
	if t.verdict, t.waited = waiting, true; t.by&needsReceipt != 0 {
		s.tell(t, waiting)
	}
}

func (s *shard[K]) dequeue(t *ticket[K]) {
	q := t.entry.waiters
	if q.remove(t); q.len() == 0 {
		s.contended.remove(&q.contendedLink)
	}
	s.waiters.remove(&t.shardLink)
	if expires(t) {
		s.deadlines.remove(t)
	}
}

// dismiss refuses a waiter and lets those behind it move up. The key stays in use,
// because a line with a waiter always has a holder.
func (s *shard[K]) dismiss(t *ticket[K], v verdict) {
	e := t.entry
	s.drop(t, v)
	s.advance(e)
}

func (s *shard[K]) drop(t *ticket[K], v verdict) {
	s.dequeue(t)
	s.tally.failedWaitTime.Observe(s.now - t.since)
	s.refuse(t, v)
}

// refuse is for a ticket that has an entry, but neither holds nor waits there.
func (s *shard[K]) refuse(t *ticket[K], v verdict) {
	s.tally.refused(v)
	if n := t.notes; n != nil && n.explain && v != closed && v != deadlocked {
		others := s.describe(t.entry, maxNamedHolders, 0)
		n.others, n.at = &others, s.epoch.Add(s.now)
	}
	t.id, t.entry = 0, nil
	s.decide(t, v)
}

// decide gives t its one verdict.
func (s *shard[K]) decide(t *ticket[K], v verdict) {
	if t.notes != nil {
		t.notes.waited = s.now - t.since
	}
	t.verdict, t.since = v, s.now
	s.tell(t, v)
}

func (s *shard[K]) tell(t *ticket[K], v verdict) { s.out = append(s.out, notice[K]{t, v}) }
