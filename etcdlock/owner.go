package etcdlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/internal/mailbox"
)

// A link is the part of an owner that any goroutine may use.
type link struct {
	client  *clientv3.Client
	cfg     Config
	mailbox mailbox.Mailbox[func()]
	ctx     context.Context // of the helpers; it ends when the coordinator has closed
	helpers sync.WaitGroup  // the goroutines that talk to etcd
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

// An owner holds all of a coordinator's state. Apart from its link, it belongs to
// whichever goroutine is in run.
type owner struct {
	link
	stop    context.CancelFunc
	closing bool
	now     time.Time // read once for each batch of messages
	contact time.Time // when etcd last answered

	view                view
	lastPut             int64 // the revision of this process's latest records, which the view must reach
	following, caughtUp bool

	arrivals  uint64
	unsent    []*request          // in order of arrival
	requests  map[string]*request // those sent, by path
	deadlines deadlines
	tally     tally

	lease    *lease                      // for new requests; nil if there is none
	leases   map[clientv3.LeaseID]*lease // and lost ones, until they are revoked
	granting bool

	writer
}

const mailboxSize = 256

func newOwner(client *clientv3.Client, cfg Config) *owner {
	o := &owner{
		link: link{client: client, cfg: cfg}, view: newView(),
		requests: map[string]*request{}, leases: map[clientv3.LeaseID]*lease{},
	}
	o.unwanted, o.tally.keys = map[string]bool{}, map[string]int{}
	o.ctx, o.stop = context.WithCancel(context.Background())
	o.deadlines.init(func() { o.post(o.deadlines.disarm) })
	o.mailbox.Init(mailboxSize, o.run)
	return o
}

// run serves all queued messages before it acts, so that a release and the next
// request share a transaction. It stays while the watch runs, because a new
// goroutine would grow its stack again for every event.
func (o *owner) run() {
	served := 0
	for {
		message := o.mailbox.Receive()
		queued := o.mailbox.Queued()
		o.now = time.Now()
		o.expire()
		message()
		for range queued {
			o.mailbox.Receive()()
		}
		o.proceed()
		served += 1 + queued
		if o.following && o.ctx.Err() == nil {
			continue
		}
		if o.mailbox.Settle(served) {
			return
		}
		served = 0
	}
}

// proceed starts whatever the present state calls for.
func (o *owner) proceed() {
	if o.ctx.Err() != nil {
		return
	}
	if len(o.unsent) > 0 {
		o.follow()
		o.takeLease()
	}
	o.write()
	o.revokeLeases()
	if o.closing && len(o.leases) == 0 && !o.granting && o.batch == nil {
		o.abort()
	} else {
		o.deadlines.arm(o.now, o.lease)
	}
}

func (o *owner) expire() {
	if o.lease != nil {
		if why := o.lease.whyLost(); why != nil {
			o.lose(o.lease, why)
		}
	}
	for r := o.deadlines.due(o.now); r != nil; r = o.deadlines.due(o.now) {
		if r.stage == waiting {
			o.end(r, r.blameAwaited(keylock.ErrTimeout))
		} else {
			o.end(r, fmt.Errorf("%w: no answer within %v", ErrUnavailable, r.due.Sub(r.began)))
		}
	}
}

func (o *owner) admit(r *request) {
	switch {
	case o.closing:
		r.stage = over
		r.answer <- keylock.ErrClosed
	case len(r.claims) == 0:
		r.stage = over
		r.answer <- nil
	default:
		o.arrivals++
		r.id, o.unsent = o.arrivals, append(o.unsent, r)
		if r.NoWait || r.HasTimeout {
			o.deadlines.set(r, r.began.Add(max(r.Timeout, o.cfg.beat())))
		}
	}
}

// end is the one way out for a request, at any stage. A caller that still waits gets err.
func (o *owner) end(r *request, err error) {
	switch r.stage {
	case over:
		return
	case unsent:
		i, _ := slices.BinarySearchFunc(o.unsent, r.id, func(r *request, id uint64) int { return int(r.id - id) })
		o.unsent = slices.Delete(o.unsent, i, i+1)
	default:
		delete(o.requests, r.path)
		o.unwanted[r.path] = true
	}
	if r.stage == holding {
		r.lease.holders--
	} else {
		r.answer <- err
	}
	o.deadlines.clear(r)
	o.tally.ended(r, err, o.now)
	r.stage = over
}

func (o *owner) failUnsent(err error) {
	for len(o.unsent) > 0 {
		o.end(o.unsent[len(o.unsent)-1], err)
	}
}

func (o *owner) failWaiters(err error) {
	o.failUnsent(err)
	for _, r := range o.requests {
		if r.stage != holding {
			o.end(r, err)
		}
	}
}

func (o *owner) close() {
	o.closing = true
	o.failWaiters(keylock.ErrClosed)
	o.proceed() // so that Close finds it done, if there is nothing to wait for
}

var errClosed = errors.New("the coordinator was closed")

// abort stops all talk with etcd, for good.
func (o *owner) abort() {
	for _, l := range o.leases {
		o.lose(l, errClosed)
	}
	o.deadlines.disarm()
	o.stop()
}
