package redislock

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/keylock/keylock/cluster/store"
)

// pollEvery is how often a process with waiters asks for news while it gets no hints.
const pollEvery = 50 * time.Millisecond

// A session is this process's side of one lease. Only its cursor is not the clerk's alone.
type session struct {
	lease  int64
	cursor atomic.Pointer[cursor]

	batch    int64 // the last that was sent
	requests map[uint64]*standing
	waiting  int // how many of those have a place, and lack a key
}

// A standing is what the coordinator has been told of a request that it has not left.
type standing struct {
	holds   []bool // by claim
	awaited int
	placed  bool
}

func (s *session) request(op string) request {
	return request{Op: op, Lease: leaseName(s.lease), cursor: *s.cursor.Load()}
}

func (s *session) forget(seq uint64) {
	if r := s.requests[seq]; r != nil && r.placed && r.awaited > 0 {
		s.waiting--
	}
	delete(s.requests, seq)
}

// note takes the script's news, and returns the coordinator's.
func (s *session) note(all []news) []store.News {
	told := make([]store.News, 0, len(all))
	for _, n := range all {
		r, state := s.requests[n.Seq], store.InLine
		switch {
		case r == nil:
			continue
		case n.Busy:
			state = store.Busy
			s.forget(n.Seq)
		case n.Gone:
			state = store.Gone
			s.forget(n.Seq)
		case r.placed || n.first:
			s.noteInLine(r, n.Claims)
		default: // of a join whose answer was lost, and will be asked for again
			continue
		}
		told = append(told, store.News{ID: store.ID{Lease: s.lease, Seq: n.Seq}, State: state, Token: n.Token, Claims: n.Claims})
	}
	return told
}

func (s *session) noteInLine(r *standing, claims []int) {
	if !r.placed {
		r.placed = true
		s.waiting++
	}
	for _, claim := range claims {
		if !r.holds[claim] {
			if r.holds[claim], r.awaited = true, r.awaited-1; r.awaited == 0 {
				s.waiting--
			}
		}
	}
}

// lose gives up the placed requests that are not spared, and returns that news.
func (s *session) lose(spared map[uint64]bool, state store.State, err error) (told []store.News) {
	for _, seq := range slices.Sorted(maps.Keys(s.requests)) {
		if r := s.requests[seq]; r.placed && !spared[seq] && (state != store.Failed || r.awaited > 0) {
			told = append(told, store.News{ID: store.ID{Lease: s.lease, Seq: seq}, State: state, Err: err})
			s.forget(seq)
		}
	}
	return told
}

// A clerk writes batches and asks for news, one call at a time. Its methods run on the
// goroutine that is in run.
type clerk struct {
	b         *backend
	next      time.Time // when to ask for news unprompted; zero for never
	listening bool
}

func (c *clerk) run() {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		var due <-chan time.Time
		if !c.next.IsZero() {
			timer.Reset(time.Until(c.next))
			due = timer.C
		}
		select {
		case w := <-c.b.writes:
			news, f := c.write(w.Batch)
			w.done <- written{news, f}
		case <-c.b.poked:
			c.poll()
		case <-due:
			c.poll()
		case <-c.b.ctx.Done():
			return
		}
	}
}

func (c *clerk) poll() {
	b, s := c.b, c.b.session.Load()
	batch := store.Batch{Patience: max(time.Second, b.Beat)}
	if s != nil {
		batch.Lease = s.lease
	}
	news, f := c.write(batch)
	switch {
	case f == nil:
	case f.Kind == store.LeaseGone:
		news = s.lose(nil, store.Gone, nil)
	case f.Kind == store.LeaseDropped:
		news = s.lose(nil, store.Dropped, nil)
	case f.Kind == store.Final && s != nil:
		news = s.lose(nil, store.Failed, f.Err)
	case s != nil && len(s.requests) > 0:
		c.next = time.Now().Add(min(b.Beat/4, time.Second))
		b.hasStatus.Store(true)
		b.SetStatus(store.Status{Trouble: f.Err})
	}
	if len(news) > 0 {
		b.Tell(news)
	}
}

func (c *clerk) write(batch store.Batch) ([]store.News, *store.Failure) {
	s := c.b.session.Load()
	for _, id := range batch.Leaves {
		if s != nil && id.Lease == s.lease {
			s.forget(id.Seq)
		}
	}
	if s == nil || s.lease != batch.Lease {
		_, f := c.b.call(c.b.ctx, batch.Patience, request{Op: "tidy", Leaves: recordFields(batch.Leaves)})
		c.next = time.Time{}
		return nil, f
	}

	req := s.request("write")
	s.batch++
	req.Batch, req.Leaves = s.batch, recordFields(batch.Leaves)
	for i := range batch.Joins {
		r := &batch.Joins[i]
		if req.Joins = append(req.Joins, newJoin(r)); s.requests[r.Seq] == nil {
			s.requests[r.Seq] = &standing{holds: make([]bool, len(r.Claims)), awaited: len(r.Claims)}
		}
	}
	c.next = time.Time{}
	r, f := c.b.call(c.b.ctx, batch.Patience, req)
	if f == nil {
		f = req.judge(&r)
	}
	if f == outOfStep {
		if f = c.catchUp(s, batch.Patience); f == nil {
			return c.write(batch)
		}
	}
	if f != nil {
		return nil, f
	}
	answers := make([]news, len(req.Joins))
	for i, j := range req.Joins {
		answers[i] = r.Answers[i].of(j)
	}
	s.cursor.Store(&cursor{r.Era, r.Batch, r.Heard})
	news := s.note(append(answers, r.News...))
	c.plan(s, &r)
	return news, nil
}

// plan sees to it that waiters hear of their turn.
func (c *clerk) plan(s *session, r *reply) {
	if r.Heard < r.Logged {
		c.b.poke()
	}
	if s.waiting == 0 {
		return
	}
	if !c.listening {
		c.listening = true
		c.b.running.Go(c.b.listen)
	}
	wait := c.b.TTL
	if r.Wake > 0 { // a lease may run out, or the guard lift
		wait = millis(r.Wake)
	}
	if !c.b.subscribed.Load() {
		wait = min(wait, pollEvery)
	}
	c.next = time.Now().Add(wait)
}

// catchUp compares every record of the lease with what the coordinator believes, and tells
// it of each difference. Only then do renewals count again.
func (c *clerk) catchUp(s *session, patience time.Duration) *store.Failure {
	var at cursor
	var told []store.News
	exists := map[uint64]bool{}
	for req := (request{Op: "records", Lease: leaseName(s.lease)}); ; {
		r, f := c.b.call(c.b.ctx, patience, req)
		if at.Era == "" {
			at = cursor{r.Era, r.Batch, r.Logged}
		}
		switch {
		case f != nil:
			return f
		case !r.Lives:
			return leaseDropped
		case r.Era != at.Era:
			return outOfStep
		}
		for _, n := range r.News {
			if exists[n.Seq] = true; s.requests[n.Seq] == nil {
				told = append(told, store.News{ID: store.ID{Lease: s.lease, Seq: n.Seq}, State: store.Stray})
			}
		}
		if news := s.note(r.News); len(news) > 0 {
			c.b.Tell(news)
		}
		if req.From = r.Next; r.Next == "" {
			break
		}
	}
	c.b.Tell(append(told, s.lose(exists, store.Dropped, nil)...))
	s.cursor.Store(&at)
	return nil
}
