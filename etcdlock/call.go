package etcdlock

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/etcdlock/internal/rules"
	"github.com/keylock/keylock/etcdlock/internal/view"
)

const (
	maxKeys         = 1024
	maxRequestBytes = 64 << 10
)

// A wish is a call's arguments, before they are checked.
type wish struct {
	keys     []string
	opts     []keylock.Option
	several  bool // errors name the index of a key
	detached bool // the hold outlives the caller's context
}

// A call is a request as its caller has it.
type call struct {
	rules.Request
	owner  *owner
	ctx    context.Context // the hold's
	cancel context.CancelCauseFunc
	answer chan error
	warned atomic.Pointer[error]

	unlink func() bool // from the lease's context; the owner's, and nil until the grant
}

// newCall makes every check that needs no owner. It copies the caller's strings,
// which may borrow a buffer, because the request can outlive the call.
func (o *owner) newCall(ctx context.Context, w wish) (*call, error) {
	req, err := keylock.NewRequest(w.opts...)
	if err != nil {
		return nil, err
	} else if req.Priority != 0 {
		return nil, invalid("Priority is %d, but etcd serves each line in order of arrival", req.Priority)
	}
	c := &call{Request: rules.Request{Request: req, Began: time.Now()}, owner: o, answer: make(chan error, 1)}
	size, seen := len(c.Label), make(map[string]bool)
	for i, key := range w.keys {
		if key = o.cfg.normalize(key); seen[key] {
			continue
		}
		seen[key] = true
		if size += len(key); size > maxRequestBytes {
			return nil, invalid("keys and label have more than %d bytes together", maxRequestBytes)
		} else if len(seen) > maxKeys {
			return nil, invalid("keys has more than %d distinct keys", maxKeys)
		}
		if w.several {
			c.Indexes = append(c.Indexes, i)
		}
		c.Claims = append(c.Claims, rules.Claim{Key: strings.Clone(key), Permits: o.cfg.permits(key)})
		if err := c.Claims[len(c.Claims)-1].Check(c.Weight); err != nil {
			return nil, c.Blame(len(c.Claims)-1, invalid("%v", err))
		}
	}
	if ctx == nil {
		return nil, invalid("ctx is nil")
	} else if err := ctx.Err(); err != nil {
		return nil, err
	}
	if w.detached {
		ctx = context.WithoutCancel(ctx)
	}
	if c.Label = strings.Clone(c.Label); c.Label == "" && o.cfg.Explain {
		c.Label = callSite()
	}
	c.Caller, c.Bytes = c, view.Size(len(c.Claims), size+len(o.cfg.Name))
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	return c, nil
}

// wait returns nil once c holds its keys. Whatever it returns, c must be released.
func (c *call) wait(ctx context.Context) (err error) {
	c.owner.post(func() { c.owner.rules.Admit(&c.Request) })
	select {
	case err = <-c.answer:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return c.giveUp(ctx)
	} else if err != nil {
		return err
	}
	if why := c.whyLost(); why != nil {
		return rules.Unavailable(why)
	}
	return nil
}

// whyLost reads the clock, because after a pause of the process a timer may not have fired yet.
func (c *call) whyLost() error {
	if why := c.warned.Load(); why != nil {
		return *why
	}
	return c.Lease.Lost(time.Now())
}

// The methods below run on the owner.

func (c *call) Answer(err error) {
	if err == nil && c.Lease != nil {
		// The keeper ends that context, so this warning does not wait for the owner.
		c.unlink = context.AfterFunc(c.owner.leaseCtx, func() { c.cancel(ErrLost) })
	}
	c.answer <- c.explainRefusal(err)
}

func (c *call) Warn(why error) {
	c.warned.Store(&why)
	c.cancel(ErrLost)
}

func (c *call) end() {
	if c.unlink != nil {
		c.unlink()
	}
	c.owner.rules.End(&c.Request, context.Canceled)
}
