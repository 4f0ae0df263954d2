package keylock

import (
	"context"
	"slices"
)

// A job is one call, for one key or several, on a coordinator that detects
// deadlocks. Its parent is the job in whose callback it was made. A job keeps its
// holds for as long as it, or any job below it, has a ticket waiting.
type job struct{ parent *job }

// isWithin reports whether j is outer or was made, at any depth, in outer's callback.
func (j *job) isWithin(outer *job) bool {
	for ; j != nil; j = j.parent {
		if j == outer {
			return true
		}
	}
	return false
}

// newJob returns a job and the context for its callback. The owner is the
// context key, so that coordinators do not see each other's jobs.
func (o *owner[K]) newJob(ctx context.Context) (context.Context, *job) {
	parent, _ := ctx.Value(o).(*job)
	j := &job{parent}
	return context.WithValue(ctx, o, j), j
}

// joinWatched stands in for sending calls. They join their lines and are judged
// in one step, so no other request ever sees a cycle that is about to be refused.
func joinWatched[K comparable](ctx context.Context, calls ...*call[K]) context.Context {
	if len(calls) == 0 {
		return ctx
	}
	o := calls[0].owner
	ctx, j := o.newJob(ctx)
	o.ask(func(o *owner[K]) {
		for _, c := range calls {
			o.acquire(c)
		}
		if o.watch(j, calls) {
			o.tally.contended-- // refused at once, so it never waited
		}
	})
	return ctx
}

// A watchedReservation becomes a job when it is redeemed, as Reserve has no context.
type watchedReservation[K comparable] struct{ *call[K] }

func (r watchedReservation[K]) redeem(ctx context.Context) (context.Context, Hold, error) {
	if ctx.Err() == nil {
		var j *job
		ctx, j = r.owner.newJob(ctx)
		r.owner.ask(func(o *owner[K]) { o.watch(j, []*call[K]{r.call}) })
	}
	return r.call.redeem(ctx)
}

// watch gives the tickets of calls to j, and refuses one that can never be granted.
// If any was refused, here or before, those still waiting leave their lines.
func (o *owner[K]) watch(j *job, calls []*call[K]) (stuck bool) {
	refused, waits := false, false
	for _, c := range calls {
		if !c.place.isCurrent() {
			refused = true
			continue
		}
		c.place.ticket.job = j
		waits = waits || c.waitingTicket() != nil
	}
	// A job without a parent cannot close a cycle: it holds nothing that anyone waits for.
	stuck = !refused && waits && j.parent != nil && o.refuseIfStuck(j, calls)
	if refused || stuck {
		for _, c := range calls {
			if t := c.waitingTicket(); t != nil {
				o.fail(t, withdrawn)
			}
		}
	}
	return stuck
}

func (o *owner[K]) refuseIfStuck(j *job, calls []*call[K]) bool {
	f := o.forecast()
	i := slices.IndexFunc(calls, func(c *call[K]) bool {
		t := c.waitingTicket()
		return t != nil && slices.Contains(f.lines[t.entry].waiters, t)
	})
	if i < 0 {
		return false
	}
	t := calls[i].waitingTicket()
	calls[i].cycle = f.explain(t, j)
	o.fail(t, deadlocked)
	return true
}

// A forecast plays every contended line forward, on the view that any hold whose
// job waits for nothing will be released. The waiters left over can never be
// granted. Looking for a cycle would not do: with permits, a waiter needs some of
// the holders to leave, not all.
type forecast[K comparable] struct {
	lines  map[*entry[K]]*futureLine[K]
	waits  map[*job]int          // waiting tickets of a job and of the jobs below it
	pinned map[*job][]*ticket[K] // holds kept until the job's waits are over
	moved  []*futureLine[K]      // lines that have lost a holder
}

type futureLine[K comparable] struct {
	usage
	holders []*ticket[K] // all that were ever pinned here
	waiters []*ticket[K]
}

func (o *owner[K]) forecast() *forecast[K] {
	f := &forecast[K]{
		lines:  map[*entry[K]]*futureLine[K]{},
		waits:  map[*job]int{},
		pinned: map[*job][]*ticket[K]{},
	}
	for e := range o.contended.all() {
		f.lines[e] = &futureLine[K]{usage: e.usage, waiters: slices.Collect(e.waiters.all())}
		for t := range e.waiters.all() {
			for j := t.job; j != nil; j = j.parent {
				f.waits[j]++
			}
		}
	}
	for e := range o.contended.all() {
		for t := range e.holders.all() {
			f.pinOrRelease(t)
		}
	}
	for len(f.moved) > 0 {
		l := f.moved[0]
		f.moved = f.moved[1:]
		for len(l.waiters) > 0 && l.fits(&l.waiters[0].req) {
			f.grantFirst(l)
		}
	}
	return f
}

func (f *forecast[K]) grantFirst(l *futureLine[K]) {
	t := l.waiters[0]
	l.waiters = l.waiters[1:]
	l.take(&t.req)
	f.pinOrRelease(t)
	for j := t.job; j != nil; j = j.parent {
		if f.waits[j]--; f.waits[j] == 0 {
			for _, hold := range f.pinned[j] {
				f.pinOrRelease(hold)
			}
		}
	}
}

func (f *forecast[K]) pinOrRelease(hold *ticket[K]) {
	l := f.lines[hold.entry]
	if f.waits[hold.job] > 0 {
		f.pinned[hold.job] = append(f.pinned[hold.job], hold)
		l.holders = append(l.holders, hold)
		return
	}
	l.give(&hold.req)
	f.moved = append(f.moved, l)
}
