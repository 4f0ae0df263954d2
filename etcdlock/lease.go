package etcdlock

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keylock/keylock/etcdlock/internal/rules"
	"github.com/keylock/keylock/etcdlock/internal/view"
)

func seconds(n int64) time.Duration { return time.Duration(n) * time.Second }

// GrantLease may be granted more than one. The others hold nothing, and run out.
func (o *owner) GrantLease(patience time.Duration) {
	o.helpers.Go(func() {
		sent := time.Now()
		granted, err := attempt(o.ctx, &o.link, patience, 0, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
			return o.client.Grant(ctx, min(clientv3.MaxLeaseTTL, int64((o.TTL+view.Rounding)/time.Second)))
		})
		if f := o.failure(err, "grant a lease for records"); f != nil {
			o.post(func() { o.rules.LeaseFailed(f) })
		} else {
			o.post(func() { o.rules.LeaseGranted(int64(granted.ID), sent, seconds(granted.TTL)-view.Rounding) })
		}
	})
}

func (o *owner) Revoke(l *rules.Lease, patience time.Duration) {
	o.helpers.Go(func() {
		_, err := attempt(o.ctx, &o.link, patience, 0, func(ctx context.Context) (*clientv3.LeaseRevokeResponse, error) {
			return o.client.Revoke(ctx, clientv3.LeaseID(l.ID))
		})
		f := o.failure(err, "revoke a lease")
		o.post(func() { o.rules.Revoked(l, f) })
	})
}

func (o *owner) Keep(k *rules.Keeper) (stop func()) {
	ctx, lose := context.WithCancel(context.Background())
	o.leaseCtx = ctx
	o.helpers.Go(func() {
		o.keep(ctx, k)
		lose()
		o.post(func() {}) // the rules see the loss for themselves
	})
	return lose
}

// A renewal is what came of one.
type renewal struct {
	sent   time.Time
	ttl    time.Duration
	failed *rules.Failure
	stream *leaseStream // to use again, if not nil
}

// keep is a helper, which returns when the lease is lost. It waits for neither the
// owner nor etcd. It does not use the client's KeepAlive, which counts from when a
// reply arrives and so can report a loss after others have taken the keys.
func (l *link) keep(ctx context.Context, k *rules.Keeper) {
	renewals := make(chan renewal)
	var idle *leaseStream
	for {
		duty, wake := k.Step(time.Now())
		switch duty {
		case rules.Warn:
			return
		case rules.Renew:
			r := renewal{sent: time.Now(), stream: idle}
			idle = nil
			l.helpers.Go(func() {
				l.renew(ctx, k.Lease.ID, &r)
				select {
				case renewals <- r:
				case <-ctx.Done():
				}
			})
		}
		select {
		case r := <-renewals:
			if r.failed != nil {
				k.Failed(r.sent, time.Now(), r.failed)
				r.stream.close()
			} else {
				k.Renewed(r.sent, r.ttl)
				idle.close()
				idle = r.stream
			}
		case <-time.After(time.Until(wake)):
		case <-ctx.Done():
			return
		}
	}
}

// renew fills r in. See view.Renewal for why it takes two calls.
func (l *link) renew(lease context.Context, id int64, r *renewal) {
	ctx, cancel := context.WithTimeout(lease, l.TTL-l.Margin)
	defer cancel()
	if r.failed = l.failure(l.keepAlive(ctx, lease, id, r), "renew the lease"); r.failed != nil {
		return
	}
	took := time.Since(r.sent)
	left, err := attempt(ctx, l, l.TTL, 0, func(ctx context.Context) (*clientv3.LeaseTimeToLiveResponse, error) {
		return l.client.TimeToLive(ctx, clientv3.LeaseID(id))
	})
	if r.failed = l.failure(err, "renew the lease"); r.failed == nil {
		r.ttl, r.failed = view.Renewal{Took: took, Left: left.TTL, Granted: left.GrantedTTL}.Lasts()
	}
}

// keepAlive keeps its stream if the client has a password, since it then logs in for each
// one that it opens. Otherwise it does not, since a proxy answers a new one sooner.
func (l *link) keepAlive(ctx, lease context.Context, id int64, r *renewal) error {
	if err := l.reach(ctx); err != nil {
		return err
	}
	if !l.logsIn() {
		_, err := l.client.KeepAliveOnce(ctx, clientv3.LeaseID(id))
		return err
	}
	if r.stream == nil {
		r.stream = new(leaseStream)
		r.stream.ctx, r.stream.cancel = context.WithCancel(lease)
	}
	defer context.AfterFunc(ctx, r.stream.cancel)()
	return r.stream.renew(pb.NewLeaseClient(l.client.ActiveConnection()), id)
}

type leaseStream struct {
	ctx    context.Context
	cancel context.CancelFunc
	open   pb.Lease_LeaseKeepAliveClient
}

func (s *leaseStream) renew(client pb.LeaseClient, id int64) (err error) {
	if s.open == nil {
		if s.open, err = client.LeaseKeepAlive(s.ctx); err != nil {
			return err
		}
	}
	_ = s.open.Send(&pb.LeaseKeepAliveRequest{ID: id}) // Recv says why it failed
	renewed, err := s.open.Recv()
	if err == nil && renewed.TTL <= 0 {
		err = rpctypes.ErrLeaseNotFound
	}
	return err
}

func (s *leaseStream) close() {
	if s != nil {
		s.cancel()
	}
}
