package etcd

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"

	"github.com/keylock/keylock"
)

// sieve takes single events out of a client's watches, which go on as if nothing were amiss.
func sieve(drop func(*mvccpb.Event) bool) grpc.DialOption {
	return grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, cc, method, opts...)
		return sievedStream{stream, drop}, err
	})
}

type sievedStream struct {
	grpc.ClientStream
	drop func(*mvccpb.Event) bool
}

func (s sievedStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	if r, ok := m.(*pb.WatchResponse); ok {
		r.Events = slices.DeleteFunc(r.Events, s.drop)
	}
	return err
}

func putsOf(text string) func(*mvccpb.Event) bool {
	return func(e *mvccpb.Event) bool { return strings.Contains(string(e.Kv.Value), text) }
}

func TestNoGrantRestsOnTheWatchAlone(t *testing.T) {
	s := newSite(t)
	a, b := s.process(config{}, sieve(putsOf("unseen"))), s.process(config{})
	lock(t, a, "so that it watches").Release()
	defer lock(t, b, "k", keylock.Label("unseen")).Release()
	requireBusy(t, a, "k")
}

func TestSkippedDeleteHealsWhileThePrefixIsBusy(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	var skipped atomic.Bool
	a := s.process(config{TTL: shortTTL}, sieve(func(e *mvccpb.Event) bool {
		return e.Type == mvccpb.DELETE && !skipped.Swap(true)
	}))
	b := s.process(config{})
	hold, waiter := lock(t, b, "k"), queue(t, a, "k")
	hold.Release()
	eventually(t, "the skip", skipped.Load)
	eventually(t, "the grant", func() bool {
		require.NoError(t, b.Do(t.Context(), "busy", nothing))
		time.Sleep(10 * time.Millisecond)
		return len(waiter.result) > 0
	})
	waiter.granted().Release()
}
