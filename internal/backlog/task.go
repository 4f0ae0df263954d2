package backlog

import "github.com/keylock/keylock/internal/list"

// A Task is a unit of work or a checkpoint, as the rules know it.
type Task[T any] struct {
	// Its giver's, until the Backlog first hears of it.
	Of   *T
	Kind Kind
	// Succeeded is its worker's, until the Backlog hears that it is over.
	Succeeded bool

	stage          Stage
	denied         bool  // a ticket has been refused
	ungranted, out int32 // how many tickets have not been granted, and have not left
	order          uint64
	link           list.Link[Task[T]]
}

// Expect says how many tickets the task has, before any is sent.
func (t *Task[T]) Expect(tickets int) { t.ungranted, t.out = int32(tickets), int32(tickets) }

// A Kind is a way to give work.
type Kind uint8

// The kinds.
const (
	Plain Kind = iota
	Checkpoint
)

// A Stage is how far a task has come.
type Stage uint8

// The stages.
const (
	UnheardOf Stage = iota // only owners have reported it so far
	InLine
	Ready
	Running   // until its tickets have left, so that its key's next task can have its worker
	Dropped   // it will not run, and its tickets are leaving
	Refused   // likewise, but it was never part of the group
	Reporting // it was dropped, and a worker is telling Observe
)

// Stage is for the Backlog's goroutine, and for the worker that has the task.
func (t *Task[T]) Stage() Stage { return t.stage }

func (s Stage) String() string {
	return [...]string{"unheard of", "in line", "ready", "running", "dropped", "refused", "reporting"}[s]
}
