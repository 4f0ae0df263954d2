package keylock

// What the caller makes of its tickets' verdicts: an error, and calls of Observe.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// noIndex is the index of a key that was not given in a list.
const noIndex = -1

func atIndex(i int, err error) error {
	if i == noIndex {
		return err
	}
	return fmt.Errorf("%w (keys[%d])", err, i)
}

// failure says why a request failed. The tickets must have left their lines.
func failure[K comparable](ctx context.Context, tickets []*ticket[K]) error {
	if len(tickets) == 0 {
		return ctx.Err()
	}
	t := slices.MinFunc(tickets, func(a, b *ticket[K]) int { return cmp.Compare(a.verdict, b.verdict) })
	err, cause := ctx.Err(), error(nil)
	if err != nil {
		cause = context.Cause(ctx)
	} else {
		err = atIndex(int(t.index), refusal(t))
	}
	if t.notes == nil || t.notes.others == nil {
		return err
	}
	others := t.notes.others
	e := &WaitError{
		Err: err, Key: others.Key, Waited: t.notes.waited,
		NumHolders: others.NumHolders, NumWaiters: others.NumWaiters, Holders: others.Holders,
	}
	e.text = e.word(cause, t.notes.at)
	return e
}

func refusal[K comparable](t *ticket[K]) error {
	switch t.verdict {
	case busy:
		return ErrBusy
	case timedOut:
		return ErrTimeout
	case queueFull:
		return ErrQueueFull
	case deadlocked:
		return t.notes.cycle
	default:
		return ErrClosed
	}
}

func (c *Coordinator[K]) addNotes(tickets []*ticket[K]) {
	var site string
	if c.cfg.Explain && len(tickets) > 0 && tickets[0].Label == "" {
		site = callSite()
	}
	for _, t := range tickets {
		t.notes, t.Label = &notes[K]{explain: c.cfg.Explain}, cmp.Or(t.Label, site)
	}
}

// observe reports the end of each ticket's wait. err is for those not granted.
func (c *Coordinator[K]) observe(ctx context.Context, tickets []*ticket[K], err error) {
	if c.cfg.Observe == nil {
		return
	}
	for _, t := range tickets {
		info := WaitInfo[K]{Key: t.key, Request: t.Request, Waited: t.notes.waited}
		if t.verdict != granted {
			info.Err = err
		}
		c.cfg.Observe(ctx, info)
	}
}

// observeGrant is observe for tickets that hold their keys, which must not stay
// held if Observe panics.
func (c *Coordinator[K]) observeGrant(ctx context.Context, tickets []*ticket[K], hold Hold) {
	defer func() { hold.Release() }()
	c.observe(ctx, tickets, nil)
	hold = Hold{}
}
