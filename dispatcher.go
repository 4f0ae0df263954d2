package keylock

import (
	"context"
	"math"

	"github.com/keylock/keylock/internal/backlog"
	"github.com/keylock/keylock/internal/crew"
	"github.com/keylock/keylock/internal/shard"
)

// A dispatcher is the loop around one group's backlog: it feeds it news, and carries out
// its orders. Its methods run on the goroutine that is in run, which never waits for a
// task or a checkpoint.
type dispatcher[K comparable] struct {
	group   *Group[K]
	backlog *backlog.Backlog[task[K]]
	crew    *crew.Crew[task[K]]
	settled int64 // how much of Group.given is done with
	awaited bool
}

func newDispatcher[K comparable](g *Group[K], workers int) *dispatcher[K] {
	return &dispatcher[K]{group: g, backlog: backlog.New[task[K]](workers, g.router.cfg.Observe != nil), crew: crew.New(worker[K]{g}.do)}
}

// run serves news until all that was given has finished.
func (d *dispatcher[K]) run() {
	for {
		d.receive()
		if d.group.ctx.Err() != nil {
			d.backlog.End()
		}
		d.backlog.Proceed()
		d.carryOut()
		d.crew.ShrinkTo(d.backlog.Len())
		if d.backlog.Len() == 0 && d.settle() {
			return
		}
	}
}

// receive waits for news, and takes all that has come.
func (d *dispatcher[K]) receive() {
	inbox, batches := d.group.inbox, d.group.feed.batches
	if len(inbox)+len(batches) == 0 {
		var ended <-chan struct{}
		if !d.backlog.Ended() {
			ended = d.group.ctx.Done()
		}
		select {
		case e := <-inbox:
			d.serve(e)
		case b := <-batches:
			d.hear(b)
		case <-ended:
		}
	}
	for range len(inbox) {
		d.serve(<-inbox)
	}
	for range len(batches) {
		d.hear(<-batches)
	}
}

func (d *dispatcher[K]) serve(e event[K]) {
	switch e.kind {
	case accepted:
		d.backlog.Accept(&e.task.Task)
	case refused:
		d.backlog.Refuse(&e.task.Task)
	case ran:
		d.backlog.Ran(&e.task.Task)
	case awaited:
		d.awaited = true
		d.settled++
	}
}

func (d *dispatcher[K]) hear(b *batch) {
	for _, r := range b.reports {
		switch t := &r.to.(taskSender[K]).task.Task; r.verdict {
		case shard.Granted:
			d.backlog.Granted(t)
		case shard.Left:
			d.backlog.Left(t)
		default:
			d.backlog.Denied(t)
		}
	}
	clear(b.reports)
	b.reports = b.reports[:0]
	b.feed.spares.Put(b)
}

func (d *dispatcher[K]) carryOut() {
	out := d.backlog.Out
	if d.backlog.Out = out[:0]; cap(out) > defaultBacklog {
		d.backlog.Out = nil
	}
	for _, order := range out {
		switch t := order.Task.Of; order.Verb {
		case backlog.Run:
			d.crew.Start(t)
		case backlog.Withdraw:
			sendEach(opLeave, t.tickets)
		case backlog.Blame:
			d.group.cancel(d.denial(t))
		case backlog.Rest:
			d.crew.Finished(t.exited)
		case backlog.Forget:
			if t.Stage() != backlog.Refused {
				<-d.group.room
			}
			d.group.recycle(t)
			d.settled++
		}
	}
	clear(out)
}

// denial returns the reason that one of t's tickets was refused after t was accepted.
// The others may still be in line, so it asks their owners which is safe to read.
func (d *dispatcher[K]) denial(t *task[K]) error {
	var denied []*keyTicket[K]
	for _, ticket := range t.tickets {
		if d.group.router.peek(ticket).IsRefusal() {
			denied = append(denied, ticket)
		}
	}
	return d.group.router.failure(context.Background(), denied)
}

// settle reports whether nothing more has been given. Then the goroutine must return
// and touch nothing, since the next may be running. After Wait, it closes the group.
func (d *dispatcher[K]) settle() bool {
	g, settled := d.group, d.settled
	if !d.awaited {
		d.settled = 0
		return g.given.Add(-settled) == 0
	}
	if !g.given.CompareAndSwap(settled, math.MinInt64) {
		return false
	}
	d.crew.Wait()
	g.result = context.Cause(g.ctx)
	g.cancel(nil)
	close(g.closed)
	return true
}
