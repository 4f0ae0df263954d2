package etcdlock

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keylock/keylock/etcdlock/internal/rules"
	"github.com/keylock/keylock/etcdlock/internal/view"
	"github.com/keylock/keylock/internal/mailbox"
)

// A link is the part of an owner that any goroutine may use.
type link struct {
	rules.Timing
	client  *clientv3.Client
	cfg     Config
	prefix  view.Prefix
	mailbox mailbox.Mailbox[func()]
	ctx     context.Context // of the helpers; it ends when the coordinator has closed
	helpers sync.WaitGroup  // the goroutines that talk to etcd
	watches sync.WaitGroup  // but for these, which can outlast ctx; see watch
	latency atomic.Int64    // of the slower among the latest calls that succeeded
}

// post queues a message for the owner's goroutine.
func (l *link) post(message func()) { l.mailbox.Send(message) }

// ask posts a message and waits until it is served. The owner never waits for
// etcd, so this does not either.
func (l *link) ask(message func()) {
	served := make(chan struct{})
	l.post(func() { message(); close(served) })
	<-served
}

// An owner gives the rules and the view their events and the time, and starts helpers
// for their effects. Apart from its link, it belongs to whichever goroutine is in run.
type owner struct {
	link
	rules *rules.Machine
	view  *view.View

	stop       context.CancelFunc
	endSession context.CancelFunc // nil until the view first follows etcd
	outbox     chan *rules.Batch  // has room for the one batch; nil until the first
	leaseCtx   context.Context    // of the newest lease; it ends when that is lost
	timer      *time.Timer
	armedAt    time.Time // zero if the timer is not set
}

const mailboxSize = 256

func newOwner(client *clientv3.Client, cfg Config) *owner {
	o := &owner{link: link{Timing: cfg.timing(), client: client, cfg: cfg, prefix: view.Prefix(cfg.Prefix)}}
	o.rules = rules.New(o.Timing, len(o.prefix.Record(rules.ID{})), rand.New(rand.NewPCG(rand.Uint64(), 0)), o)
	o.view = view.New(o.rules, o)
	o.ctx, o.stop = context.WithCancel(context.Background())
	o.timer = time.AfterFunc(time.Hour, func() { o.post(func() { o.armedAt = time.Time{} }) })
	o.timer.Stop()
	o.mailbox.Init(mailboxSize, o.run)
	return o
}

// run serves all queued messages before it acts, so that a release and the next
// request share a transaction. It stays while the view follows etcd, because a new
// goroutine would grow its stack again for every event.
func (o *owner) run() {
	for served := 0; ; {
		o.serveOne()
		queued := o.mailbox.Queued()
		for range queued {
			o.serveOne()
		}
		served += 1 + queued
		o.proceed()
		if o.endSession != nil && o.ctx.Err() == nil {
			continue
		}
		if o.mailbox.Settle(served) {
			return
		}
		served = 0
	}
}

func (o *owner) serveOne() {
	message := o.mailbox.Receive()
	o.rules.Advance(time.Now())
	message()
}

func (o *owner) proceed() {
	wake := o.view.Proceed()
	if done, _ := o.rules.Closed(); done {
		o.timer.Stop()
		o.stop()
	} else if !wake.IsZero() && (o.armedAt.IsZero() || wake.Before(o.armedAt)) {
		o.armedAt = wake
		o.timer.Reset(time.Until(wake))
	}
}
