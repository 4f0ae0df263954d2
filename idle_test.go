package keylock_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

func TestIdleEntriesAreEvictedLeastRecentlyUsedFirst(t *testing.T) {
	c := keylock.Must(keylock.New(config{Shards: 1, MaxIdleKeys: 2}))
	evictedAfter := func(keys ...string) uint64 {
		for _, key := range keys {
			require.NoError(t, c.Do(t.Context(), key, nothing))
		}
		return c.Stats().Evicted
	}
	assert.EqualValues(t, 0, evictedAfter("a", "b", "a"))
	assert.EqualValues(t, 1, evictedAfter("c")) // b goes
	assert.EqualValues(t, 1, evictedAfter("a", "c"))
	assert.EqualValues(t, 2, evictedAfter("b"))

	defer mustLock(t, c, "b").Release()
	evictedAfter(numbered(10)...)
	requirePermits(t, c, "b", 0) // a key in use is never evicted
}

func TestMaxIdleKeysIsATotal(t *testing.T) {
	for limit, want := range map[int]int{-1: 0, 0: 128, 1: 1, 7: 7} {
		inBubble(t, config{MaxIdleKeys: limit}, func(t *testing.T, c *coordinator) {
			require.NoError(t, c.DoAll(t.Context(), numbered(2000), nothing))
			stats := c.Stats()
			assert.Equal(t, want, stats.IdleKeys)
			assert.EqualValues(t, 2000-want, stats.Evicted)
		})
	}
}
