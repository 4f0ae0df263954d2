package keylock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/keylock/keylock/internal/backlog"
	"github.com/keylock/keylock/internal/keycheck"
	"github.com/keylock/keylock/internal/list"
	"github.com/keylock/keylock/internal/shard"
)

const (
	defaultWorkers = 64
	defaultBacklog = 4096

	inboxSize = 256
)

// GroupConfig sets up a [Group]. Goroutines and memory follow the work at hand, not these limits.
type GroupConfig struct {
	// Workers is how many tasks run at once. 0 picks a number fit for I/O: 64 at present.
	Workers int
	// Backlog is how many tasks and checkpoints may have been given and not yet
	// finished. 0 means 4096 at present, or Workers if that is more.
	Backlog int
}

// A Group runs tasks in parallel, in order per key, with no goroutine for each. Make
// one with [Coordinator.Group], and end it with [Group.Wait]. It is safe for
// concurrent use, and several groups may share a coordinator.
//
// Tasks stand in the coordinator's own lines, and show in Inspect, Snapshot and Stats
// like any request. Any request made after Go or GoAll returns stands behind that task.
// So the tasks of one goroutine give the result that a plain loop would, provided that
// each names the keys that it touches.
//
// A task runs once it has its keys and a worker. One that waits for a key takes no
// worker, so a slow key holds up only itself. A free worker takes the oldest task that
// has its keys. A task has its keys while it waits for a worker, so a task that itself
// waits for a key of the same coordinator, or for room in its own group, can deadlock.
// [Config.DetectDeadlocks] does not see a wait for a worker or for room.
//
// # Failure
//
// The group ends when a task or a checkpoint returns an error or calls runtime.Goexit,
// when a task that was accepted cannot be granted ([ErrTimeout], [ErrClosed]), or when
// the group's context ends. The context given to tasks ends before the failed task's
// keys are released, so no later task of those keys starts. Tasks that have not begun
// never do, and leave their lines at once. Go, GoAll, Checkpoint and Wait then return
// the first cause. To go on past an error, handle it inside fn. A panic is not recovered.
type Group[K comparable] struct {
	router *router[K]
	ctx    context.Context
	cancel context.CancelCauseFunc

	room  chan struct{} // has an item for each task or checkpoint in the backlog
	inbox chan event[K] // the dispatcher's, as feed is
	feed  feed
	// What has been given and not settled by the dispatcher, which runs while this is
	// above zero, as an owner does. It is negative once the group is closed.
	given  atomic.Int64
	run    func() // the dispatcher's, kept as a func value so that starting it allocates nothing
	closed chan struct{}
	result error // set before closed is closed

	tasks     list.Pool[task[K]]
	keyChunks list.Pool[keycheck.Chunk]
}

// Group returns a group whose tasks get a context derived from ctx. It returns
// [ErrInvalid] if cfg is wrong, ctx.Err() if ctx is done, and [ErrClosed] if the
// coordinator is. It starts no goroutine.
func (c *Coordinator[K]) Group(ctx context.Context, cfg GroupConfig) (*Group[K], error) {
	switch {
	case cfg.Workers < 0:
		return nil, fmt.Errorf("%w: GroupConfig.Workers is %d, want 0 or more", ErrInvalid, cfg.Workers)
	case cfg.Backlog < 0:
		return nil, fmt.Errorf("%w: GroupConfig.Backlog is %d, want 0 or more", ErrInvalid, cfg.Backlog)
	}
	if err := c.started().admit(ctx); err != nil {
		return nil, err
	}
	g := &Group[K]{
		router: &c.router,
		feed:   feed{batches: make(chan *batch, inboxSize)},
		room:   make(chan struct{}, cmp.Or(cfg.Backlog, max(defaultBacklog, cfg.Workers))),
		inbox:  make(chan event[K], inboxSize),
		closed: make(chan struct{}),
	}
	g.ctx, g.cancel = context.WithCancelCause(ctx)
	g.run = newDispatcher(g, cmp.Or(cfg.Workers, defaultWorkers)).run
	return g, nil
}

// Go puts a task in key's line, and returns without waiting for its turn. While the
// backlog is full it waits for room, or for the group to end.
//
// It returns what is known at once, and then fn does not run and the group goes on:
// [ErrInvalid], [ErrClosed], [ErrBusy], [ErrQueueFull], [ErrDeadlock], and [ErrTimeout]
// for a [Timeout] of zero. A Timeout runs from joining the line until the task has its keys.
func (g *Group[K]) Go(key K, fn func(context.Context) error, opts ...Option) error {
	return g.give([]K{key}, fn, opts, byGo)
}

// GoAll is [Group.Go] for a task that needs several keys, which it takes as
// [Coordinator.DoAll] does.
func (g *Group[K]) GoAll(keys []K, fn func(context.Context) error, opts ...Option) error {
	return g.give(keys, fn, opts, byGoAll)
}

// Checkpoint has fn run once every task given before it has succeeded and released
// its keys: the place to commit an offset. It waits for room as [Group.Go] does.
// Checkpoints run one at a time, in order, take no worker and hold back no task.
//
// One that follows a task or checkpoint which failed or never ran does not run. One
// that does not is still due after the group has ended, and its context has then ended too.
func (g *Group[K]) Checkpoint(fn func(context.Context) error) error {
	if fn == nil {
		return errNilFn
	}
	t := g.newTask(fn, backlog.Checkpoint)
	if err := g.enter(t); err != nil {
		return err
	}
	g.inbox <- event[K]{kind: accepted, task: t}
	return nil
}

// Wait returns once everything given has finished or been dropped, with nothing held
// and no goroutine left. It returns the first cause of the group's end, or nil. Tasks
// may give more work meanwhile, but must not call Wait. After it, new work gets an
// error that matches [ErrClosed] and any such cause, and Wait returns the same again.
func (g *Group[K]) Wait() error {
	if g.count() {
		g.inbox <- event[K]{kind: awaited}
	}
	<-g.closed
	return g.result
}

func (g *Group[K]) give(keys []K, fn func(context.Context) error, opts []Option, by method) (err error) {
	if fn == nil {
		return errNilFn
	}
	r, t := g.router, g.newTask(fn, backlog.Plain)
	if err = r.prepare(g.ctx, &t.ticketSet, keys, opts, by); err == nil {
		err = g.enter(t)
	} else if errors.Is(err, g.ctx.Err()) {
		err = g.whyEnded()
	}
	if err != nil {
		g.recycle(t)
		return err
	}
	for _, ticket := range t.tickets {
		keycheck.CopyText(&ticket.Key, g.copyKey) // the owner reads it after Go has returned
		ticket.place().SetRole(shard.Task)
	}
	t.Expect(len(t.tickets))
	if r.submit(g.ctx, t.tickets); len(t.tickets) > 1 {
		r.awaitForwarder() // so that later requests stand behind it
	}

	// Looked at after the send: if the coordinator is still open, the task is ahead of
	// any Shutdown, and only its own terms can have it refused.
	if !g.mayRefuse(t) && r.life.isOpen() || !g.wasRefused(t) {
		g.inbox <- event[K]{accepted, t}
		return nil
	} else if err = g.takeBack(t); err != nil {
		return err
	}
	return g.give(keys, fn, opts, by)
}

func (g *Group[K]) newTask(fn func(context.Context) error, kind backlog.Kind) *task[K] {
	t := g.tasks.Get()
	t.Task = backlog.Task[task[K]]{Of: t, Kind: kind}
	t.fn, t.feed, t.own.Route.from = fn, &g.feed, taskSender[K]{t}
	return t
}

// recycle is for whoever has t last: its giver, or the dispatcher.
func (g *Group[K]) recycle(t *task[K]) {
	t.clear()
	t.fn = nil
	g.tasks.Put(t)
}

// mayRefuse reports whether an open coordinator could refuse t at once. Most tasks
// cannot be, and are given without waiting for an owner's answer.
func (g *Group[K]) mayRefuse(t *task[K]) bool {
	cfg, terms := &g.router.cfg, &t.own.Terms
	return terms.NoWait || terms.HasTimeout && terms.Timeout == 0 || cfg.MaxWaiters > 0 || cfg.DetectDeadlocks ||
		t.own.Era != g.router.life.era.Load()
}

func (g *Group[K]) wasRefused(t *task[K]) bool {
	return slices.ContainsFunc(t.tickets, func(ticket *keyTicket[K]) bool {
		v := g.router.peek(ticket)
		waitedFirst := v == shard.TimedOut && ticket.Timeout > 0 // that is a failure, however soon
		return v.IsRefusal() && !waitedFirst
	})
}

// takeBack undoes a task that was refused, and says why, or returns nil if it is to be given again.
func (g *Group[K]) takeBack(t *task[K]) error {
	defer func() { // even if Observe panics
		<-g.room
		g.inbox <- event[K]{refused, t}
	}()
	sendEach(opLeave, t.tickets)
	for _, ticket := range t.tickets {
		g.router.peek(ticket) // to know that it has left
	}
	if t.isStale() {
		return nil
	}
	err := g.router.failure(context.Background(), t.tickets)
	g.router.observe(g.ctx, t.tickets, err)
	return err
}

// enter takes room in the backlog for t, which the dispatcher must then be told of.
func (g *Group[K]) enter(t *task[K]) error {
	select {
	case g.room <- struct{}{}:
	default:
		if !g.awaitRoom(t) {
			return g.whyEnded()
		}
	}
	if g.ctx.Err() != nil || !g.count() {
		<-g.room
		return g.whyEnded()
	}
	return nil
}

func (g *Group[K]) awaitRoom(t *task[K]) (ok bool) {
	select {
	case g.room <- struct{}{}:
	case <-g.ctx.Done():
		return false
	}
	defer func() {
		if !ok { // PermitsFor panicked
			<-g.room
		}
	}()
	// An answer from before the wait could undo a change of the limit since.
	t.own.Era = g.router.life.era.Load()
	for _, ticket := range t.tickets {
		ticket.Era = t.own.Era
		if permits := g.router.cfg.permits(ticket.Key); permits > 0 {
			ticket.Permits = permits
		}
	}
	return true
}

// count starts the dispatcher if need be, and reports false if the group is closed.
func (g *Group[K]) count() bool {
	n := g.given.Add(1)
	if n == 1 {
		go g.run()
	}
	return n > 0
}

func (g *Group[K]) whyEnded() error {
	if g.given.Load() < 0 {
		<-g.closed
		return closedGroupError{g.result}
	}
	return context.Cause(g.ctx)
}

func (g *Group[K]) copyKey(s string) string {
	chunk := g.keyChunks.Get()
	defer g.keyChunks.Put(chunk)
	return chunk.Copy(s)
}
