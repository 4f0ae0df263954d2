package keylock

import (
	"context"
	"sync"
	"sync/atomic"
)

const handOverSize = 64

// A crew is a group's worker goroutines. The dispatcher calls start, finished and
// shrinkTo; work and what it calls run on a worker.
type crew[K comparable] struct {
	group    *Group[K]
	handOver chan *task[K] // nil tells a worker to return
	// Workers sleep on the bell, not on handOver, and one is woken at a time: it wakes the
	// next if more is left. So one worker can run many short tasks with no goroutine switch.
	bell     chan struct{}
	rung     atomic.Bool // a worker is waking up
	workFunc func()      // kept, so that starting a worker allocates nothing
	gone     sync.WaitGroup

	size, busy int // the dispatcher's
}

func newCrew[K comparable](g *Group[K]) *crew[K] {
	c := &crew[K]{group: g, handOver: make(chan *task[K], handOverSize), bell: make(chan struct{}, 1)}
	c.workFunc = c.work
	return c
}

// start hands t over, having seen to it that some worker has nothing else to do.
func (c *crew[K]) start(t *task[K]) {
	if c.busy++; c.busy > c.size {
		c.size++
		c.gone.Add(1)
		go c.workFunc()
	}
	c.hand(t)
}

func (c *crew[K]) hand(t *task[K]) {
	c.handOver <- t
	c.ring()
}

func (c *crew[K]) ring() {
	if !c.rung.Load() && !c.rung.Swap(true) {
		c.bell <- struct{}{}
	}
}

func (c *crew[K]) finished(t *task[K]) {
	if c.busy--; t.exited {
		c.size--
	}
}

// shrinkTo dismisses the workers that n tasks could not keep busy.
func (c *crew[K]) shrinkTo(n int) {
	for ; c.size > n; c.size-- {
		c.hand(nil)
	}
}

func (c *crew[K]) work() {
	defer c.gone.Done()
	for {
		select {
		case t := <-c.handOver:
			if len(c.handOver) > 0 {
				c.ring()
			}
			if t == nil {
				return
			}
			c.do(t)
		default:
			<-c.bell
			c.rung.Store(false)
		}
	}
}

func (c *crew[K]) do(t *task[K]) {
	g, mourning := c.group, t.stage == isMourned
	t.exited = true // unless it comes back
	defer func() {
		if t.exited {
			// Reporting a panic as a failure would let the program exit before it is printed.
			if p := recover(); p != nil {
				panic(p)
			}
			g.cancel(errGoexit)
		}
		if len(t.tickets) == 0 || mourning {
			g.inbox <- event[K]{kind: ran, task: t}
		} else {
			sendEach(opLeave, t.tickets)
		}
	}()

	ctx := g.ctx
	if g.c.takesNotes {
		g.c.observe(ctx, t.tickets, context.Cause(ctx))
		ctx = g.c.callbackContext(ctx, t.tickets)
	}
	if t.isCheckpoint || ctx.Err() == nil {
		err := t.fn(ctx)
		if t.succeeded = err == nil; err != nil {
			g.cancel(err) // before the keys are released
		}
	}
	t.exited = false
}
