// Package backlog is the rules of a group: its tasks' stages, which runs next, and when
// a checkpoint is due. News of tasks goes in, and orders come out in one list. It knows
// no channel, goroutine or clock, and the scripts in testdata drive it as a dispatcher does.
//
// T is the dispatcher's own record of a task.
package backlog

import (
	"math"

	"github.com/keylock/keylock/internal/list"
)

// A Backlog hears of tasks from their givers and of their tickets from the owners, in
// either order. After any news, call [Backlog.Proceed].
type Backlog[T any] struct {
	Out []Order[T] // in order; whoever drives the backlog empties it

	observed   bool
	unfinished list.List[Task[T]] // in the order given, checkpoints too
	ready      queue[T]           // those that have their keys and no worker
	free       int                // how many more tasks may run
	orders     uint64             // the order of the latest task
	gap        uint64             // the order of the first that failed or was dropped
	ended      bool
}

// An Order is something to do with a task.
type Order[T any] struct {
	Verb Verb
	Task *Task[T]
}

// A Verb says what.
type Verb uint8

// The verbs.
const (
	Run      Verb = iota // on a worker, which then sends its tickets to leave, or with none reports Ran
	Withdraw             // send its tickets to leave
	Blame                // end the group with the reason that one of its tickets was refused
	Rest                 // its worker is free
	Forget               // it is over, and its room is free
)

func (v Verb) String() string { return [...]string{"run", "withdraw", "blame", "rest", "forget"}[v] }

// New returns an empty Backlog. If observed, a task that is dropped still gets a worker, to tell Observe.
func New[T any](workers int, observed bool) *Backlog[T] {
	return &Backlog[T]{observed: observed, free: workers, gap: math.MaxUint64}
}

// Len is how many tasks and checkpoints are unfinished.
func (b *Backlog[T]) Len() int { return b.unfinished.Len() }

// Ended reports whether no more tasks will begin.
func (b *Backlog[T]) Ended() bool { return b.ended }

// Accept takes a task whose giver has sent its tickets.
func (b *Backlog[T]) Accept(t *Task[T]) {
	b.orders++
	t.order, t.stage = b.orders, InLine
	if b.unfinished.Push(&t.link, t); b.ended {
		b.drop(t)
	} else {
		b.advance(t)
	}
}

// Refuse is for a task whose giver has taken its tickets back.
func (b *Backlog[T]) Refuse(t *Task[T]) {
	t.stage = Refused
	b.advance(t)
}

// Granted says that one of t's tickets holds its key.
func (b *Backlog[T]) Granted(t *Task[T]) {
	t.ungranted--
	b.advance(t)
}

// Denied says that one of t's tickets never will.
func (b *Backlog[T]) Denied(t *Task[T]) {
	t.denied = true
	b.advance(t)
}

// Left says that one of t's tickets is in no line.
func (b *Backlog[T]) Left(t *Task[T]) {
	t.out--
	b.advance(t)
}

// Ran says that a worker is done with a task that has no ticket out.
func (b *Backlog[T]) Ran(t *Task[T]) { b.finish(t) }

// advance moves t to its next stage, if what has been heard of it allows.
func (b *Backlog[T]) advance(t *Task[T]) {
	switch {
	case t.stage == InLine && t.denied:
		b.order(Blame, t)
		b.End()
	case t.stage == InLine && t.ungranted == 0 && t.Kind == Plain:
		t.stage = Ready
		b.ready.add(t.order, t)
	case t.stage == Dropped && t.out == 0 && b.observed:
		t.stage = Reporting
		b.ready.add(0, t)
	case t.stage >= Running && t.out == 0:
		b.finish(t)
	}
}

// End takes every task that has not begun out of its lines: the youngest first, so
// that none is granted for nothing.
func (b *Backlog[T]) End() {
	if b.ended {
		return
	}
	b.ended, b.ready = true, nil
	for t := b.unfinished.Last(); t != nil; {
		older := b.unfinished.Before(&t.link)
		b.drop(t)
		t = older
	}
}

func (b *Backlog[T]) drop(t *Task[T]) {
	if t.stage < Running && t.Kind == Plain {
		t.stage = Dropped
		b.order(Withdraw, t)
		b.advance(t)
	}
}

// Proceed starts the oldest tasks that have their keys, and the checkpoint that is due.
func (b *Backlog[T]) Proceed() {
	for ; b.free > 0 && len(b.ready) > 0; b.free-- {
		t := b.ready.take()
		if t.stage == Ready {
			t.stage = Running
		}
		b.order(Run, t)
	}
	for t := b.unfinished.First(); t != nil && t.Kind != Plain && t.stage == InLine; t = b.unfinished.First() {
		if t.order > b.gap {
			t.stage = Dropped
			b.finish(t)
		} else {
			t.stage = Running
			b.order(Run, t)
		}
	}
}

func (b *Backlog[T]) finish(t *Task[T]) {
	if t.stage == Running || t.stage == Reporting {
		if b.order(Rest, t); t.Kind == Plain {
			b.free++
		}
	}
	if t.stage != Refused {
		if b.unfinished.Remove(&t.link); !t.Succeeded {
			b.gap = min(b.gap, t.order)
		}
	}
	b.order(Forget, t)
}

func (b *Backlog[T]) order(v Verb, t *Task[T]) { b.Out = append(b.Out, Order[T]{v, t}) }
