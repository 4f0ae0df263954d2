package keylock

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keylock/keylock/internal/shard"
)

// Reserve counts on this to find the detector's verdict, and a refused task to know
// that its tickets are its own again.
func TestOwnerDeliversEarlierVerdictsBeforeItAnswers(t *testing.T) {
	o, k := &owner[string]{life: &life{epoch: time.Now()}}, &call[string]{answers: make(chan shard.Verdict, 1)}
	o.shard.Init(0, nil)
	ticket := &keyTicket[string]{Key: "k", Permits: 1, Route: route[string]{from: callSender[string]{k}}}
	o.serve(message[string]{op: opAcquire, ticket: ticket})
	o.serve(message[string]{op: opPeek, ticket: ticket, question: &question[string]{served: make(chan struct{}, 1)}})
	assert.Len(t, k.answers, 1)
}
