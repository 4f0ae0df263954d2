package redislock

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	mathrand "math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/cluster/store"
)

// A backend is Redis as a store.Store. Its methods run on any goroutine.
type backend struct {
	store.Setup
	client    redis.UniversalClient
	hash      string
	channel   string // where hints for this process are published
	unguarded bool

	ctx      context.Context // Stop ends it
	stop     context.CancelFunc
	running  sync.WaitGroup
	commands chan func()   // for runCommands
	writes   chan write    // for the clerk
	poked    chan struct{} // has the clerk ask for news

	session    atomic.Pointer[session] // of the newest lease
	lastSeen   atomic.Pointer[keylock.Snapshot[string]]
	served     atomic.Bool // some call has succeeded
	hasStatus  atomic.Bool
	subscribed atomic.Bool
}

// stopWithin is how long Stop waits for a subscription that is stuck in the client.
const stopWithin = time.Second

var (
	errNoLease   = errors.New("there is no such lease in Redis")
	leaseGone    = &store.Failure{Kind: store.LeaseGone, Err: errNoLease}
	leaseDropped = &store.Failure{Kind: store.LeaseDropped, Err: errNoLease}
	outOfStep    = &store.Failure{Err: errors.New("a restart or failover of Redis may have lost records")}
)

func (b *backend) Start(setup store.Setup) {
	b.Setup, b.channel = setup, b.hash+":"+rand.Text()
	b.writes, b.poked, b.commands = make(chan write), make(chan struct{}, 1), make(chan func())
	b.ctx, b.stop = context.WithCancel(context.Background())
	b.lastSeen.Store(new(keylock.Snapshot[string]))
	b.running.Go((&clerk{b: b}).run)
	go b.runCommands() // not awaited, since the client may never end a command
}

func (b *backend) Stop() {
	b.stop()
	gone := make(chan struct{})
	go func() {
		b.running.Wait()
		close(gone)
	}()
	select {
	case <-gone:
	case <-time.After(stopWithin):
	}
}

// spawn runs command on a goroutine that is kept for the purpose, so that its stack grows
// to the client's depth only once. If that is busy, a new one serves.
func (b *backend) spawn(command func()) {
	select {
	case b.commands <- command:
	default:
		go command()
	}
}

func (b *backend) runCommands() {
	for {
		select {
		case command := <-b.commands:
			command()
		case <-b.ctx.Done():
			return
		}
	}
}

func (b *backend) poke() {
	select {
	case b.poked <- struct{}{}:
	default:
	}
}

// noteSuccess acts on what every reply says.
func (b *backend) noteSuccess(r *reply) {
	if b.served.Store(true); r.Closed > 0 {
		b.hasStatus.Store(true)
		b.SetStatus(store.Status{ClosedUntil: time.Now().Add(millis(r.Closed)), WhyClosed: r.Why})
	} else if b.hasStatus.Swap(false) {
		b.SetStatus(store.Status{})
	}
	if r.More {
		b.poke()
	}
}

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

// Open picks the lease's id itself, so that the client may send the script twice.
func (b *backend) Open(ctx context.Context, patience time.Duration) (int64, time.Duration, *store.Failure) {
	s := &session{lease: 1 + mathrand.Int64N(math.MaxInt64-1), requests: map[uint64]*standing{}}
	r, f := b.call(ctx, patience, request{Op: "open", Lease: leaseName(s.lease), Name: text(b.Name), Channel: b.channel})
	if f != nil {
		return 0, 0, f
	}
	s.cursor.Store(&cursor{Era: r.Era})
	b.session.Store(s)
	return s.lease, b.TTL, nil
}

// Renew counts only if Redis has forgotten nothing since the clerk last checked the records.
func (b *backend) Renew(ctx context.Context, lease int64, patience time.Duration) (time.Duration, *store.Failure) {
	s := b.session.Load()
	if s.lease != lease {
		return 0, leaseGone
	}
	req := s.request("renew")
	r, f := b.call(ctx, patience, req)
	if f != nil {
		return 0, f
	}
	f = req.judge(&r)
	if f != nil || r.Logged > req.Heard || millis(r.Wake) < b.Beat {
		b.poke()
	}
	return b.TTL, f
}

// judge says whether r shows a lease that is as c knew it.
func (c *cursor) judge(r *reply) *store.Failure {
	switch {
	case !r.Lives && r.Era == c.Era:
		return leaseGone
	case !r.Lives:
		return leaseDropped
	case r.Era != c.Era:
		return outOfStep
	}
	return nil
}

func (b *backend) Revoke(ctx context.Context, lease int64, patience time.Duration) *store.Failure {
	for {
		if r, f := b.call(ctx, patience, request{Op: "revoke", Lease: leaseName(lease)}); f != nil || !r.More {
			return f
		}
	}
}

type write struct {
	store.Batch
	done chan written
}

type written struct {
	news   []store.News
	failed *store.Failure
}

func (b *backend) Write(ctx context.Context, batch store.Batch) ([]store.News, *store.Failure) {
	w := write{batch, make(chan written, 1)}
	select {
	case b.writes <- w:
		select {
		case result := <-w.done:
			return result.news, result.failed
		case <-ctx.Done():
		}
	case <-ctx.Done():
	}
	return nil, b.failure(ctx.Err())
}
