package etcd

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/lab/internal/embedded"
)

// callWithStaleToken ends the token of a process that has been at work, and returns what its next call does.
func callWithStaleToken(t *testing.T, adjust ...func(*embed.Config)) error {
	s := authSite(t, adjust...)
	c := s.processOn(s.login("root"), config{})
	require.NoError(t, c.Do(t.Context(), "k", nothing))
	s.awaitRecords(0)
	keylock.Must(s.admin.UserChangePassword(t.Context(), "root", "secret"))
	call := start(t, c, "k")
	err := receiveWithin(t, slack, call.result)
	call.hold.Release()
	return err
}

func TestStaleTokenIsReplacedOrNamed(t *testing.T) {
	t.Parallel()
	if err := callWithStaleToken(t); err != nil {
		require.NotEmpty(t, embedded.Binary, "this version replaces it: %v", err)
		require.ErrorContains(t, err, "make a new client")
	}
}

func TestStaleTokenThatCannotBeReplacedIsNamed(t *testing.T) {
	t.Parallel()
	if embedded.Binary != "" {
		t.Skip("it changes the embedded server")
	}
	var stale atomic.Bool
	as34 := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, serve grpc.UnaryHandler) (any, error) {
		switch req.(type) {
		case *pb.AuthUserChangePasswordRequest:
			stale.Store(true)
		case *pb.AuthenticateRequest:
			if stale.Load() && metadata.ValueFromIncomingContext(ctx, rpctypes.TokenFieldNameGRPC) != nil {
				return nil, rpctypes.ErrGRPCInvalidAuthToken
			}
		}
		return serve(ctx, req)
	}
	err := callWithStaleToken(t, func(cfg *embed.Config) {
		cfg.GRPCAdditionalServerOptions = []grpc.ServerOption{grpc.ChainUnaryInterceptor(as34)}
	})
	require.ErrorContains(t, err, "make a new client")
}
