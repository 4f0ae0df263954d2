package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	durable  = "test"
	patience = time.Minute
)

func TestMain(m *testing.M) {
	if url := os.Getenv(urlVariable); url != "" {
		fmt.Fprintln(os.Stderr, beConsumer(url))
		os.Exit(1)
	}
	m.Run()
}

// A rig is a server, and a record of the messages that have taken effect. Each message's
// body is its number, from 1, which is also its sequence in the stream.
type rig struct {
	client
	t        *testing.T
	ctx      context.Context
	url      string
	subjects []string    // of each message published
	effects  map[int]int // how often each has taken effect
}

func newRig(t *testing.T) *rig {
	url, stop, err := startServer(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(stop)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	c, err := connect(ctx, url)
	require.NoError(t, err)
	t.Cleanup(c.close)
	return &rig{client: c, t: t, ctx: ctx, url: url, effects: map[int]int{}}
}

func (r *rig) publish(orders ...string) {
	for _, order := range orders {
		r.subjects = append(r.subjects, "orders."+order)
		_, err := r.Publish(r.ctx, "orders."+order, []byte(strconv.Itoa(len(r.subjects))))
		require.NoError(r.t, err)
	}
}

// tookEffect records message n, which must not be ahead of the one before it on its subject.
func (r *rig) tookEffect(n int) {
	r.effects[n]++
	for earlier := n - 1; earlier > 0; earlier-- {
		if r.subjects[earlier-1] == r.subjects[n-1] {
			require.NotZero(r.t, r.effects[earlier], "message %d took effect before message %d", n, earlier)
			return
		}
	}
}

// await polls the server's view of the consumer until it is as wanted.
func (r *rig) await(want int, field func(*jetstream.ConsumerInfo) int) {
	r.t.Helper()
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		consumer, err := r.orders.Consumer(r.ctx, durable)
		require.NoError(t, err)
		assert.Equal(t, want, field(consumer.CachedInfo()))
	}, patience, 5*time.Millisecond)
}

func acknowledged(info *jetstream.ConsumerInfo) int { return int(info.AckFloor.Stream) }

func number(msg jetstream.Msg) int {
	n, _ := strconv.Atoi(string(msg.Data()))
	return n
}
