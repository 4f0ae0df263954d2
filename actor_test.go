package keylock

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Reserve counts on this to find the detector's verdict, and a refused task to know
// that its tickets are its own again.
func TestOwnerDeliversEarlierVerdictsBeforeItAnswers(t *testing.T) {
	var c Coordinator[string]
	k := c.newCall()
	o := c.ownerOf("k")
	k.visit = func(*shard[string]) {}
	o.serve(message[string]{opAcquire, &ticket[string]{key: "k", permits: 1, call: k}})
	o.serve(message[string]{opVisit, &k.own})
	require.Len(t, k.answers, 2)
	assert.Equal(t, []verdict{granted, done}, []verdict{<-k.answers, <-k.answers})
}
