package main

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	urlVariable   = "KEYLOCK_TEST_NATS_URL"
	stuckVariable = "KEYLOCK_TEST_STUCK_AT"
	window        = 200
)

func TestKilledConsumerLosesNothingAndKeepsOrder(t *testing.T) {
	const total, stuck = 1500, 300
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	publishUpTo := func(n int) {
		for len(r.subjects) < n {
			r.publish(strconv.Itoa(random.IntN(20)))
		}
	}

	// One message never finishes, and other keys run far past it. The window keeps room,
	// so that the server could send the next process new messages ahead of that one.
	publishUpTo(stuck + window*3/4)
	r.runAndKill(stuck, stuck+window/2, func() { r.await(stuck-1, acknowledged) })
	require.Zero(t, r.effects[stuck])
	publishUpTo(total)
	// The second is killed wherever it happens to be.
	r.runAndKill(0, total/2, func() {})
	r.runAndKill(0, total, func() { r.await(total, acknowledged) })

	repeated := 0
	for n := 1; n <= total; n++ {
		require.NotZero(t, r.effects[n], "message %d was lost", n)
		if r.effects[n] > 1 {
			repeated++
			assert.GreaterOrEqual(t, n, stuck, "an acknowledged message came again")
		}
	}
	assert.GreaterOrEqual(t, repeated, window/2, "what ran past the stuck message")
	assert.LessOrEqual(t, repeated, 2*window, "at most a window for each kill")
}

// runAndKill starts a consumer process, and sends it SIGKILL once upTo messages in all
// have taken effect and then has returned.
func (r *rig) runAndKill(stuck, upTo int, then func()) {
	child := exec.CommandContext(r.ctx, os.Args[0])
	child.Env = append(os.Environ(), urlVariable+"="+r.url, fmt.Sprint(stuckVariable, "=", stuck))
	child.Stderr = os.Stderr
	stdout, err := child.StdoutPipe()
	require.NoError(r.t, err)
	require.NoError(r.t, child.Start())

	lines := bufio.NewScanner(stdout)
	record := func() {
		n, err := strconv.Atoi(lines.Text())
		require.NoError(r.t, err)
		r.tookEffect(n)
	}
	for len(r.effects) < upTo {
		require.True(r.t, lines.Scan(), "the consumer ended after %d messages", len(r.effects))
		record()
	}
	then()
	require.NoError(r.t, child.Process.Kill())
	for lines.Scan() {
		record()
	}
	require.EqualError(r.t, child.Wait(), "signal: killed")
}

// beConsumer is the child process. A message takes effect when its number is printed.
func beConsumer(url string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	c, err := connect(ctx, url)
	if err != nil {
		return err
	}
	cfg := jetstream.ConsumerConfig{Durable: durable, MaxAckPending: window}
	return consume(ctx, c.orders, cfg, func(ctx context.Context, msg jetstream.Msg) error {
		if string(msg.Data()) == os.Getenv(stuckVariable) {
			<-ctx.Done()
			return ctx.Err()
		}
		time.Sleep(time.Duration(number(msg)%4) * time.Millisecond)
		_, err := fmt.Println(number(msg))
		return err
	})
}
