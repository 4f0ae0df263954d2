package main

import (
	"cmp"
	"context"

	"github.com/keylock/keylock"
)

// A replayer applies each transfer of a log.
type replayer func(context.Context, *ledger, []transfer) error

func byLoop(ctx context.Context, l *ledger, log []transfer) error {
	for _, t := range log {
		if err := l.apply(ctx, t); err != nil {
			return err
		}
	}
	return nil
}

// byGroup gives what byLoop gives, because each task names the accounts that it touches.
func byGroup(ctx context.Context, l *ledger, log []transfer) error {
	var accounts keylock.Coordinator[int]
	g, err := accounts.Group(ctx, keylock.GroupConfig{})
	if err != nil {
		return err
	}
	for _, t := range log {
		err = g.GoAll([]int{t.from, t.to}, func(ctx context.Context) error { return l.apply(ctx, t) })
		if err != nil {
			break
		}
	}
	return cmp.Or(g.Wait(), err)
}
