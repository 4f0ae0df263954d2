package keylock

import (
	"context"
	"slices"
)

// A task is a group's unit of work. A checkpoint is one too, with no tickets. The
// methods here run on the goroutine that gives it, before the dispatcher may start it.
type task[K comparable] struct {
	group *Group[K]
	fn    func(context.Context) error
	request[K]
	link link[task[K]] // the dispatcher's
	progress
}

type progress struct {
	isCheckpoint bool

	// The worker's, until it reports back.
	succeeded, exited bool

	// The dispatcher's.
	stage         stage
	wasDenied     bool  // a ticket has been refused
	granted, left int32 // how many tickets have been reported so
	order         uint64
}

func (g *Group[K]) newTask(fn func(context.Context) error) *task[K] {
	t := g.tasks.get()
	t.group, t.fn = g, fn
	return t
}

// recycle is for whoever has t last.
func (t *task[K]) recycle() {
	t.clear()
	t.fn, t.progress = nil, progress{}
	t.group.tasks.put(t)
}

// mayBeRefused reports whether an open coordinator could refuse t at once. Most tasks
// cannot be, and are given without waiting for an owner's answer.
func (t *task[K]) mayBeRefused() bool {
	if len(t.tickets) == 0 {
		return false
	}
	cfg, r := &t.group.c.cfg, &t.tickets[0].Request
	return r.NoWait || r.HasTimeout && r.Timeout == 0 || cfg.MaxWaiters > 0 || cfg.DetectDeadlocks
}

func (t *task[K]) wasRefused() bool {
	return slices.ContainsFunc(t.tickets, func(ticket *ticket[K]) bool {
		v := t.group.c.peek(ticket)
		waitedFirst := v == timedOut && ticket.Timeout > 0 // that is a failure, however soon
		return v < granted && !waitedFirst
	})
}

// takeBack undoes a task that was refused, and says why.
func (t *task[K]) takeBack() error {
	g := t.group
	sendEach(opLeave, t.tickets)
	for _, ticket := range t.tickets {
		g.c.peek(ticket) // to know that it has left
	}
	err := failure(context.Background(), t.tickets)
	g.c.observe(g.ctx, t.tickets, err)
	return err
}
