package keylock_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRefreshAppliesNewLimitsToKeysWithWaiters(t *testing.T) {
	var limit int
	var asked []string
	permits := func(key string) int { asked = append(asked, key); return limit }
	inBubble(t, config{PermitsFor: permits}, func(t *testing.T, c *coordinator) {
		limit = 1
		defer mustLock(t, c, "no waiters").Release()
		for range 12 {
			defer mustReserve(t, c, "k").Cancel()
		}
		for _, step := range []struct{ limit, permits, holders int }{{0, 1, 1}, {10, 10, 10}, {-1, 10, 10}, {2, 2, 10}} {
			limit, asked = step.limit, nil
			c.Refresh()
			assert.Equal(t, []string{"k"}, asked)
			info := c.Inspect("k")
			assert.Equal(t, []int{step.permits, step.holders}, []int{info.Permits, info.NumHolders})
		}
	})
	new(coordinator).Refresh() // without PermitsFor there is nothing to ask
}

func TestAnswerFromBeforeARefreshNeverApplies(t *testing.T) {
	for name, ask := range map[string]func(*testing.T, *coordinator) error{
		"Do":      func(t *testing.T, c *coordinator) error { return c.Do(t.Context(), "k", nothing) },
		"DoAll":   func(t *testing.T, c *coordinator) error { return c.DoAll(t.Context(), []string{"k", "j"}, nothing) },
		"Reserve": func(t *testing.T, c *coordinator) error { return mustReserve(t, c, "k").Do(t.Context(), nothing) },
		"Refresh": func(_ *testing.T, c *coordinator) error { c.Refresh(); return nil },
		"GoAll": func(t *testing.T, c *coordinator) error {
			g := mustGroup(t, c, groupConfig{})
			return errors.Join(g.GoAll([]string{"k", "j"}, nothing), g.Wait())
		},
	} {
		var limit atomic.Int32
		var stall atomic.Bool
		permits := func(string) int {
			n := limit.Load()
			if stall.Swap(false) {
				time.Sleep(time.Second)
			}
			return int(n)
		}
		for _, detect := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				inBubble(t, config{PermitsFor: permits, DetectDeadlocks: detect}, func(t *testing.T, c *coordinator) {
					limit.Store(1)
					defer mustLock(t, c, "k").Release()
					defer mustReserve(t, c, "k").Cancel()
					stall.Store(true)
					stalled := startFunc(t, func(context.Context) error { return ask(t, c) })
					limit.Store(3)
					c.Refresh()
					time.Sleep(time.Second)
					synctest.Wait()
					assert.Equal(t, 3, c.Inspect("k").Permits)
					stalled.failed(nil)
				})
			})
		}
	}
}
