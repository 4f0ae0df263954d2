package etcdlock

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
)

// The client sends its token with every call, a login too, and etcd 3.4 refuses a login
// that comes with a stale one. The client answers that by logging in again, so the call
// neither succeeds nor fails, and nothing can take the token from the client.

var errStaleLogin = errors.New("invalid auth token, and this etcd lets no client that has one log in again: make a new client")

// suspectLoginAfter is long enough to spare a healthy etcd the questions.
const suspectLoginAfter = 250 * time.Millisecond

func (b *backend) logsIn() bool { return b.client.Password != "" && b.client.ActiveConnection() != nil }

// watchLogin returns a context for one call, which ends if the call hangs on a stale
// token. Pass the call's outcome through blame.
func (b *backend) watchLogin(ctx context.Context) (_ context.Context, blame func(error) error) {
	if !b.logsIn() {
		return ctx, func(err error) error { return err }
	}
	ctx, cancel := context.WithCancel(ctx)
	stale := make(chan bool, 1)
	probe := time.AfterFunc(suspectLoginAfter, func() {
		found := b.loginIsStale(ctx)
		if stale <- found; found {
			cancel()
		}
	})
	return ctx, func(err error) error {
		if cancel(); !probe.Stop() && <-stale && err != nil {
			return errStaleLogin
		}
		return err
	}
}

// loginIsStale tries a read first, since a login costs etcd much more.
func (b *backend) loginIsStale(ctx context.Context) bool {
	conn := b.client.ActiveConnection()
	return refusesToken(ctx, pb.NewKVClient(conn).Range, &pb.RangeRequest{Key: []byte(b.prefix.Counters()), Serializable: true}) &&
		refusesToken(ctx, pb.NewAuthClient(conn).Authenticate, &pb.AuthenticateRequest{Name: b.client.Username, Password: b.client.Password})
}

// refusesToken looks at etcd's first answer to a call, and stops the client from acting on it.
func refusesToken[Req, Resp any](ctx context.Context, call func(context.Context, Req, ...grpc.CallOption) (Resp, error), req Req) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var refused atomic.Bool
	_, _ = call(ctx, req, grpc.OnFinish(func(err error) {
		if errors.Is(rpctypes.Error(err), rpctypes.ErrInvalidAuthToken) {
			refused.Store(true)
		}
		cancel()
	}))
	return refused.Load()
}
