package keylock

import (
	"container/heap"
	"context"
	"math"
)

const inboxSize = 256

// A dispatcher holds all state of one group. It hears of tasks from their givers and
// of their tickets from the owners, in either order, and decides what runs. Its methods
// run on the goroutine that is in run, which never waits for a task or a checkpoint.
type dispatcher[K comparable] struct {
	*Group[K]
	crew *crew[K]

	unfinished list[task[K]] // in the order given, checkpoints too
	ready      readyTasks[K] // those that have their keys and no worker
	free       int           // how many more tasks may run
	orders     uint64        // the order of the latest task
	gap        uint64        // the order of the first that failed or was dropped
	settled    int64         // how much of Group.given is done with
	ended      bool
	awaited    bool
}

type event[K comparable] struct {
	kind  eventKind
	task  *task[K]
	batch *batch[K]
}

type eventKind uint8

const (
	accepted eventKind = iota // a giver has sent the task's tickets
	refused                   // likewise, but has taken them back and returned the reason
	reported                  // an owner has verdicts
	ran                       // a worker has finished a task that has no ticket to report
	awaited                   // Wait was called
)

// A stage is how far a task has come.
type stage uint8

const (
	unheardOf stage = iota // only owners have reported it so far
	inLine
	isReady
	isRunning // until its tickets have left, so that its key's next task can have its worker
	isDropped // it will not run, and its tickets are leaving
	isRefused // likewise, but it was never part of the group
	isMourned // it was dropped, and a worker is telling Observe
)

func newDispatcher[K comparable](g *Group[K], workers int) *dispatcher[K] {
	return &dispatcher[K]{Group: g, crew: newCrew(g), free: workers, gap: math.MaxUint64}
}

// run serves events until all that was given has finished.
func (d *dispatcher[K]) run() {
	for {
		if len(d.inbox) == 0 && !d.ended {
			select {
			case e := <-d.inbox:
				d.serve(e)
			case <-d.ctx.Done():
			}
		} else {
			for range max(1, len(d.inbox)) {
				d.serve(<-d.inbox)
			}
		}
		if !d.ended && d.ctx.Err() != nil {
			d.dropAll()
		}
		d.startWork()
		d.crew.shrinkTo(d.unfinished.len)
		if d.unfinished.len == 0 && d.settle() {
			return
		}
	}
}

func (d *dispatcher[K]) serve(e event[K]) {
	switch t := e.task; e.kind {
	case accepted:
		d.orders++
		t.order, t.stage = d.orders, inLine
		if d.unfinished.push(&t.link, t); d.ended {
			d.drop(t)
		} else {
			d.advance(t)
		}
	case refused:
		t.stage = isRefused
		d.advance(t)
	case reported:
		for _, r := range e.batch.reports {
			switch r.verdict {
			case granted:
				r.task.granted++
			case left:
				r.task.left++
			default:
				r.task.wasDenied = true
			}
			d.advance(r.task)
		}
		clear(e.batch.reports)
		e.batch.reports = e.batch.reports[:0]
		d.batches.put(e.batch)
	case ran:
		d.advance(t)
	case awaited:
		d.awaited = true
		d.settled++
	}
}

// advance moves t to its next stage, if what has been heard of it allows.
func (d *dispatcher[K]) advance(t *task[K]) {
	hasKeys, hasLeft := int(t.granted) == len(t.tickets), int(t.left) == len(t.tickets)
	switch {
	case t.stage == inLine && t.wasDenied:
		d.cancel(d.denial(t))
	case t.stage == inLine && hasKeys && !t.isCheckpoint:
		t.stage, d.ready = isReady, append(d.ready, readyTask[K]{t.order, t})
		heap.Fix(&d.ready, len(d.ready)-1) // heap.Push would allocate
	case t.stage == isDropped && hasLeft && d.c.cfg.Observe != nil:
		t.stage = isMourned
		d.ready = append(d.ready, readyTask[K]{task: t})
	case t.stage >= isRunning && hasLeft:
		d.finish(t)
	}
}

// denial returns the reason that one of t's tickets was refused after t was accepted.
// The others may still be in line, so it asks their owners which is safe to read.
func (d *dispatcher[K]) denial(t *task[K]) error {
	if d.ctx.Err() != nil {
		return nil // too late to be the first cause
	}
	var denied []*ticket[K]
	for _, ticket := range t.tickets {
		if d.c.peek(ticket) < granted {
			denied = append(denied, ticket)
		}
	}
	return failure(context.Background(), denied)
}

func (d *dispatcher[K]) startWork() {
	for ; d.free > 0 && len(d.ready) > 0; d.free-- {
		t := d.ready[0].task
		heap.Pop(&d.ready)
		if t.stage == isReady {
			t.stage = isRunning
		}
		d.crew.start(t)
	}
	for t := d.unfinished.first(); t != nil && t.isCheckpoint && t.stage == inLine; t = d.unfinished.first() {
		if t.order > d.gap {
			t.stage = isDropped
			d.finish(t)
			continue
		}
		t.stage = isRunning
		d.crew.start(t)
	}
}

// dropAll takes every task that has not begun out of its lines: the youngest first,
// so that none is granted for nothing.
func (d *dispatcher[K]) dropAll() {
	d.ended, d.ready = true, nil
	for t := d.unfinished.last(); t != nil; {
		older := d.unfinished.before(&t.link)
		d.drop(t)
		t = older
	}
}

func (d *dispatcher[K]) drop(t *task[K]) {
	if t.stage < isRunning && !t.isCheckpoint {
		t.stage = isDropped
		sendEach(opLeave, t.tickets)
		d.advance(t)
	}
}

func (d *dispatcher[K]) finish(t *task[K]) {
	if t.stage == isRunning || t.stage == isMourned {
		if d.crew.finished(t); !t.isCheckpoint {
			d.free++
		}
	}
	if t.stage != isRefused {
		if d.unfinished.remove(&t.link); !t.succeeded {
			d.gap = min(d.gap, t.order)
		}
	}
	t.recycle()
	d.settled++
	<-d.room
}

// settle reports whether nothing more has been given. Then the goroutine must return
// and touch nothing, since the next may be running. After Wait, it closes the group.
func (d *dispatcher[K]) settle() bool {
	settled := d.settled
	if !d.awaited {
		d.settled = 0
		return d.given.Add(-settled) == 0
	}
	if !d.given.CompareAndSwap(settled, math.MinInt64) {
		return false
	}
	d.crew.gone.Wait()
	d.result = context.Cause(d.ctx)
	d.cancel(nil)
	close(d.closed)
	return true
}

// readyTasks is a heap with the oldest task on top.
type readyTasks[K comparable] []readyTask[K]

type readyTask[K comparable] struct {
	order uint64 // a copy, to spare a cache miss
	task  *task[K]
}

func (h readyTasks[K]) Len() int           { return len(h) }
func (h readyTasks[K]) Less(i, j int) bool { return h[i].order < h[j].order }
func (h readyTasks[K]) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *readyTasks[K]) Push(t any)        { *h = append(*h, t.(readyTask[K])) }

func (h *readyTasks[K]) Pop() any {
	last := len(*h) - 1
	(*h)[last].task = nil
	if *h = (*h)[:last]; cap(*h) > defaultBacklog && last < cap(*h)/4 {
		*h = append(readyTasks[K](nil), *h...) // so that memory does not follow the peak
	}
	return nil // returning the item would allocate
}
