package keylock_test

import (
	"testing"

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
