package keylock

import (
	"context"
	"sync/atomic"
	"time"
)

// life is all that a coordinator's owners share: when it began, and whether it has ended.
type life struct {
	epoch time.Time
	phase atomic.Int32
}

const (
	phaseOpen = iota
	phaseDraining
	phaseClosed
)

func (l *life) isOpen() bool   { return l.phase.Load() == phaseOpen }
func (l *life) isClosed() bool { return l.phase.Load() == phaseClosed }

// Close fails all waiters, granting none of them, and all later requests with
// [ErrClosed], and returns when the owners have stopped work. It does not wait for
// holders: they keep their keys until they release, and the calls that look stay
// true. It may be called twice, beside any other call, or from inside a callback.
//
// A coordinator with nothing held has no goroutine, so closing it is optional. A
// closed one has none either way, so a leak checker no longer finds a forgotten
// Release: check before Close, or look at [Coordinator.Count].
func (c *Coordinator[K]) Close() {
	if c.permanent {
		return
	}
	c.start()
	c.life.phase.Store(phaseClosed)
	c.askAll((*shard[K]).close)
}

// Shutdown refuses new requests with [ErrClosed], nested ones too, and serves
// those already in line. Once no key is held or awaited it closes the coordinator
// and returns nil. If ctx ends first it closes it and returns ctx.Err().
func (c *Coordinator[K]) Shutdown(ctx context.Context) error {
	if ctx == nil {
		return errNilCtx
	}
	if c.permanent {
		return nil
	}
	c.start()
	c.life.phase.CompareAndSwap(phaseOpen, phaseDraining)
	defer c.Close()
	// By message, so that a task that Group.Go has accepted is in line by then.
	c.askAll((*shard[K]).drain)
	for _, o := range c.owners {
		var drained <-chan struct{}
		c.ask(o, func(*shard[K]) { drained = o.whenDrained() })
		if drained == nil {
			continue
		}
		select {
		case <-drained:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
