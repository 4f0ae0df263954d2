package model

// The contract of a Group.

import "slices"

type group struct {
	workers, backlog int

	unfinished       []*task  // in the order given, checkpoints too
	outside          *task    // waits for room
	cause            *request // what ended it
	awaited, hasShut bool     // Wait has been called, and has returned
	// Tasks get their keys one after another, so a worker that is idle meanwhile may start any
	// of them. This says that none was idle: the worker just freed chooses among them all.
	choosesFromAll bool
}

// A task is a request of a group. A checkpoint is one too, with no keys.
type task struct {
	*request
	group        *group
	isCheckpoint bool

	answer     *request // what Go, GoAll or Checkpoint returns; nil until then
	passedOver bool     // it had its keys at an earlier step, and no worker
	running    bool
	dropped    bool
}

func (g *group) runningTasks() int {
	return len(where(g.unfinished, func(t *task) bool { return t.running && !t.isCheckpoint }))
}

// ready returns the tasks that have their keys and no worker, oldest first.
func (g *group) ready() []*task {
	return where(g.unfinished, func(t *task) bool { return t.result == ok && !t.running })
}

func (m *contract) give(t *task) {
	g := t.group
	isOpen := t.isCheckpoint || m.accepts(t.request, false)
	switch {
	case t.result == invalid:
		t.answer = t.request
	case g.cause != nil:
		t.answer = g.cause
	case g.hasShut || !isOpen:
		t.answer = &request{result: closed}
	case len(g.unfinished) == g.backlog:
		m.seen["waited for room"]++
		g.outside = t
	default:
		m.letIn(t)
	}
}

func (m *contract) letIn(t *task) {
	switch {
	case len(t.keys) == 0: // no owner has a say
		if !t.isCheckpoint {
			t.result = ok
		}
	case m.refusing: // since it began to wait for room, so it is the owners that refuse it
		m.seen["got room too late"]++
		for _, key := range slices.Compact(slices.Sorted(slices.Values(t.keys))) {
			t.places = append(t.places, &place{request: t.request, key: key, why: closed})
		}
		t.result = closed
	default:
		m.ask(t.request, false)
	}
	if t.hasFailed() {
		t.answer = t.request
		return
	}
	t.answer, t.group.unfinished = &request{result: ok}, append(t.group.unfinished, t)
}

// finish is the return of a task's or a checkpoint's fn.
func (m *contract) finish(t *task, how result) {
	g := t.group
	g.choosesFromAll = g.runningTasks() == g.workers && g.outside == nil
	if how != ok {
		m.dropCheckpointsAfter(t)
		m.endGroup(g, &request{result: how})
	}
	t.running, g.unfinished = false, without(g.unfinished, t)
	m.end(t.request)
	if next := g.outside; next != nil {
		m.seen["got room"]++
		g.outside = nil
		m.letIn(next)
	}
}

func (m *contract) endGroupsOfDeniedTasks() {
	for _, g := range m.groups {
		if denied := where(g.unfinished, (*task).hasFailed); len(denied) > 0 {
			m.endGroup(g, denied[0].request)
		}
	}
}

// endGroup must be followed by settle.
func (m *contract) endGroup(g *group, cause *request) {
	if g.cause != nil || g.hasShut {
		return
	}
	if g.cause = cause; g.outside != nil {
		m.seen["group ended a wait for room"]++
		g.outside.answer, g.outside = cause, nil
	}
	for _, t := range slices.Backward(where(g.unfinished, func(t *task) bool { return !t.running && !t.isCheckpoint })) {
		m.seen.note(t.result == pending, "task dropped from a line")
		m.seen.note(t.result == ok, "task dropped with its keys")
		m.dropCheckpointsAfter(t)
		m.leave(t.request)
		t.dropped, g.unfinished, m.blurred = true, without(g.unfinished, t), true
	}
}

func (m *contract) dropCheckpointsAfter(gap *task) {
	g := gap.group
	for _, t := range g.unfinished[slices.Index(g.unfinished, gap)+1:] {
		if t.isCheckpoint {
			m.seen["checkpoint dropped"]++
			t.dropped, g.unfinished = true, without(g.unfinished, t)
		}
	}
}

// dispatch starts what is due in g. Where the contract leaves a choice, it takes the tasks that it is told to prefer.
func (m *contract) dispatch(g *group, prefer func(*task) bool) {
	for g.runningTasks() < g.workers && len(g.ready()) > 0 {
		choices := g.ready()
		if g.choosesFromAll {
			m.seen.note(len(choices) > 1, "worker chose among tasks")
			choices = choices[:1]
		} else if i := slices.IndexFunc(choices, func(t *task) bool { return t.passedOver }); i >= 0 {
			choices = choices[:i+1]
		}
		choices[max(0, slices.IndexFunc(choices, prefer))].running = true
		m.seen.note(m.refusing && !m.closed, "task started during Shutdown")
	}
	g.choosesFromAll = false
	for _, t := range g.ready() {
		m.seen["task has keys and no worker"]++
		t.passedOver = true
	}
	if len(g.unfinished) == 0 {
		g.hasShut = g.awaited
	} else if first := g.unfinished[0]; first.isCheckpoint && !first.running {
		m.seen["checkpoint ran"]++
		m.seen.note(g.cause != nil, "checkpoint ran after the end")
		first.running = true
	}
}
