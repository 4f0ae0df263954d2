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
// A coordinator with nothing held has no goroutine, so closing it is optional.
func (c *Coordinator[K]) Close() {
	if c.permanent {
		return
	}
	owners := c.allOwners()
	c.life.phase.Store(phaseClosed)
	for _, o := range owners {
		o.ask((*owner[K]).failAllWaiters)
	}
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
	owners := c.allOwners()
	c.life.phase.CompareAndSwap(phaseOpen, phaseDraining)
	defer c.Close()
	for _, o := range owners {
		var drained <-chan struct{}
		o.ask(func(o *owner[K]) { drained = o.whenDrained() })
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

// whenDrained returns a channel that is closed once no key is in use, or nil if none is.
func (o *owner[K]) whenDrained() <-chan struct{} {
	if o.keys.inUse.len == 0 {
		return nil
	}
	if o.drained == nil {
		o.drained = make(chan struct{})
	}
	return o.drained
}
