package redislock

import (
	"context"
	"errors"
	"os"
	"time"
)

// listen pokes the clerk on each hint, until Stop. Hints get lost without a sign, so they
// only hasten the news that the next renewal would find.
func (b *backend) listen() {
	for pause := pollEvery; ; pause = min(2*pause, b.Beat) {
		b.subscribe()
		if b.subscribed.Swap(false) {
			pause = pollEvery / 2
			b.poke() // so that it starts polling
		}
		select {
		case <-time.After(pause):
		case <-b.ctx.Done():
			return
		}
	}
}

// subscribe returns when its subscription fails, is refused, or does not answer a ping.
func (b *backend) subscribe() {
	hints := b.client.Subscribe(b.ctx, b.channel)
	defer hints.Close()
	defer context.AfterFunc(b.ctx, func() { _ = hints.Close() })()
	for pinged := false; ; {
		_, err := hints.ReceiveTimeout(b.ctx, b.TTL)
		switch {
		case err == nil:
			pinged = false
			b.subscribed.Store(true)
			b.poke()
		case pinged || !errors.Is(err, os.ErrDeadlineExceeded) || hints.Ping(b.ctx) != nil:
			return
		default:
			pinged = true
		}
	}
}
