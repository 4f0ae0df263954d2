//go:build !race

package striped_test

// The race detector makes sync.Pool drop items, so this runs without it.

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/striped"
)

func TestOneKeyCallsDoNotAllocate(t *testing.T) {
	c, ctx := keylock.Must(striped.New(striped.Config[string]{Stripes: math.MaxInt})), t.Context()
	defer keylock.Must(c.TryLock("busy")).Release()
	for name, call := range map[string]func() bool{
		"Do": func() (ran bool) {
			return c.Do(ctx, "k", func(context.Context) error { ran = true; return nil }, keylock.Label("l")) == nil && ran
		},
		"Lock":   func() bool { hold, err := c.Lock(ctx, "k"); hold.Release(); return err == nil },
		"Unlock": func() bool { _, err := c.TryLock("k"); return err == nil && c.Unlock("k") },
		"UnlockAs": func() bool {
			_, err := c.TryLock("k", keylock.Shared())
			return err == nil && c.UnlockAs("k", keylock.Shared())
		},
		"refused": func() bool { _, err := c.TryLock("busy"); return err != nil },
	} {
		assert.True(t, call(), name)
		assert.Zero(t, testing.AllocsPerRun(200, func() { call() }), name)
	}
}
