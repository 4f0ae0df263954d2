package etcdlock

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// A lease keeps this process's records alive. Once lost it is never renewed again,
// and it is revoked only after its last holder has released.
type lease struct {
	id       clientv3.LeaseID
	standing atomic.Pointer[standing] // so that holders can check the clock themselves
	ctx      context.Context          // ends when it is lost, which warns the holders

	// The owner's.
	stopRenewing context.CancelFunc
	counter      int64 // the version of its counter in etcd; see writer.go
	holders      int
	revoking     bool
}

type standing struct {
	until time.Time // Margin before the lease can end
	lost  error
}

var errNotRenewed = errors.New("the lease was not renewed in time")

// whyLost returns nil while holds on l can be trusted. It reads the clock, because
// after a pause of the process a timer may not have fired yet. A nil lease, that of
// a hold of no keys, is never lost.
func (l *lease) whyLost() error {
	if l == nil {
		return nil
	}
	if s := l.standing.Load(); s.lost == nil && time.Until(s.until) <= 0 {
		l.standing.CompareAndSwap(s, &standing{lost: errNotRenewed})
	}
	return l.standing.Load().lost
}

// extend counts from when the renewal was sent, since the reply may have been slow,
// and with the TTL that etcd gave, since it raises a short one.
func (o *owner) extend(l *lease, sent time.Time, ttlSeconds int64) {
	if s := l.standing.Load(); s == nil || s.lost == nil {
		l.standing.CompareAndSwap(s, &standing{until: sent.Add(time.Duration(ttlSeconds)*time.Second - o.cfg.Margin)})
	}
}

func (o *owner) takeLease() {
	if o.lease != nil || o.granting {
		return
	}
	o.granting = true
	o.helpers.Go(func() {
		ctx, cancel := context.WithTimeout(o.ctx, o.cfg.patience())
		defer cancel()
		sent := time.Now()
		granted, err := o.client.Grant(ctx, int64(o.cfg.TTL/time.Second))
		refusal := o.refusal(err, "grant a lease for records")
		if err != nil && refusal == nil {
			pause(o.ctx, retryPause)
		}
		o.post(func() {
			o.granting = false
			if refusal != nil {
				o.failUnsent(refusal)
			} else if err == nil && o.ctx.Err() == nil {
				o.adopt(granted, sent)
			}
		})
	})
}

func (o *owner) adopt(granted *clientv3.LeaseGrantResponse, sent time.Time) {
	ctx, stop := context.WithCancel(o.ctx)
	l := &lease{id: granted.ID, ctx: ctx, stopRenewing: stop}
	o.lease, o.leases[l.id] = l, l
	o.extend(l, sent, granted.TTL)
	o.helpers.Go(func() { o.renew(ctx, l, sent) })
}

// renew is a helper. It does not use the client's KeepAlive, which counts from when
// a reply arrives and so can report a loss after others have taken the keys.
func (o *owner) renew(ctx context.Context, l *lease, granted time.Time) {
	warning := time.AfterFunc(time.Until(l.standing.Load().until), func() {
		if l.whyLost() != nil {
			l.stopRenewing()
		}
	})
	defer warning.Stop()
	for next := granted.Add(o.cfg.beat()); pause(ctx, time.Until(next)); {
		sent := time.Now()
		attempt, cancel := context.WithTimeout(ctx, o.cfg.beat())
		renewed, err := o.client.KeepAliveOnce(attempt, l.id)
		cancel()
		switch {
		case errors.Is(err, rpctypes.ErrLeaseNotFound):
			l.standing.Store(&standing{lost: errVanished})
			l.stopRenewing()
			o.post(func() { o.lose(l, errVanished) })
			return
		case err != nil:
			next = sent.Add(retryPause)
		default:
			next = sent.Add(o.cfg.beat())
			o.extend(l, sent, renewed.TTL)
			warning.Reset(time.Until(l.standing.Load().until))
		}
	}
}

// lose warns l's holders and fails its waiters. The holders' records stay until they
// are released or the lease ends, which is what gives holders their margin.
func (o *owner) lose(l *lease, why error) {
	if o.lease != l {
		return
	}
	o.lease = nil
	l.standing.Store(&standing{lost: why})
	l.stopRenewing()
	for _, r := range o.requests {
		if r.lease != l {
			continue
		}
		if r.stage == holding {
			r.cancel(ErrLost)
		} else {
			o.end(r, unavailable(why))
		}
	}
}

// revokeLeases gives up each lease that nobody holds or will hold anything on.
func (o *owner) revokeLeases() {
	for _, l := range o.leases {
		if l.revoking || l.holders > 0 || l == o.lease && !o.closing {
			continue
		}
		o.lose(l, errClosed)
		l.revoking = true
		o.helpers.Go(func() {
			for !o.revoke(l.id) && pause(o.ctx, retryPause) {
			}
			o.post(func() { delete(o.leases, l.id) })
		})
	}
}

// revoke reports whether etcd gave a final answer.
func (l *link) revoke(id clientv3.LeaseID) bool {
	ctx, cancel := context.WithTimeout(l.ctx, l.cfg.patience())
	defer cancel()
	_, err := l.client.Revoke(ctx, id)
	return err == nil || l.refusal(err, "revoke a lease") != nil
}
