package keylock

import (
	"context"

	"github.com/keylock/keylock/internal/backlog"
	"github.com/keylock/keylock/internal/shard"
)

// A task is a group's unit of work. A checkpoint is one too, with no tickets. It passes
// from its giver to the dispatcher, which lends it to a worker.
type task[K comparable] struct {
	ticketSet[K]
	backlog.Task[task[K]]
	fn     func(context.Context) error
	feed   *feed
	exited bool // its worker called runtime.Goexit
}

// A taskSender is a task as an owner knows it.
type taskSender[K comparable] struct{ task *task[K] }

func (s taskSender[K]) hear(v shard.Verdict, out *outbox) { out.add(s.task.feed, report{s, v}) }

// An event is news for a dispatcher, from anyone but an owner.
type event[K comparable] struct {
	kind eventKind
	task *task[K]
}

type eventKind uint8

const (
	accepted eventKind = iota // a giver has sent the task's tickets
	refused                   // likewise, but has taken them back and returned the reason
	ran                       // a worker has finished a task that has no ticket to report
	awaited                   // Wait was called
)

func (k eventKind) String() string { return [...]string{"accepted", "refused", "ran", "awaited"}[k] }

// A worker is one of a group's goroutines that run user code.
type worker[K comparable] struct{ group *Group[K] }

func (w worker[K]) do(t *task[K]) {
	g, onlyReporting := w.group, t.Stage() == backlog.Reporting
	t.exited = true // unless it comes back
	defer func() {
		if t.exited {
			// Reporting a panic as a failure would let the program exit before it is printed.
			if p := recover(); p != nil {
				panic(p)
			}
			g.cancel(errGoexit)
		}
		if len(t.tickets) == 0 || onlyReporting {
			g.inbox <- event[K]{ran, t}
		} else {
			sendEach(opLeave, t.tickets)
		}
	}()

	if g.router.takesNotes {
		g.router.observe(g.ctx, t.tickets, context.Cause(g.ctx))
	}
	if !onlyReporting && (t.Kind != backlog.Plain || g.ctx.Err() == nil) {
		err := t.fn(g.router.callbackContext(g.ctx, t.tickets))
		if t.Succeeded = err == nil; err != nil {
			g.cancel(err) // before the keys are released
		}
	}
	t.exited = false
}
