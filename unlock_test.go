package keylock

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestUnlockDoesNotPassTheSameHoldersAgain(t *testing.T) {
	var s shard[string]
	s.init(time.Time{}, 0, 0)
	hold := func(label string, by method) *ticket[string] {
		held := &ticket[string]{key: "k", Request: Request{Shared: true, Label: label}, permits: 1, by: by}
		if s.acquire(held); by == byLock {
			held.returned.Store(held.id)
		}
		return held
	}
	var others []*ticket[string]
	for i := range 1000 {
		others = append(others, hold(strconv.Itoa(i), byDo))
	}
	require.Nil(t, s.unlock("k", holdKind{}))
	for _, other := range others[1:999] {
		other.link.item = nil // so that a walk past them panics
	}
	for i := range 100 {
		label := strconv.Itoa(i)
		first, second := hold("", byLock), hold(label, byLock)
		require.Same(t, second, s.unlock("k", holdKind{shared: true, label: label}))
		require.Same(t, first, s.unlock("k", holdKind{}))
	}
}
