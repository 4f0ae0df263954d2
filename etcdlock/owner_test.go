package etcdlock

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/keylock/keylock"
)

// A stub is just enough of an etcd to grant one request, at revision 2, and renew its lease.
type stub struct {
	pb.KVClient
	clientv3.Lease
	events chan clientv3.WatchResponse
	puts   atomic.Pointer[[]*mvccpb.KeyValue] // the record, then its counter
	down   atomic.Bool
}

var errDown = errors.New("the stub is down")

func (s *stub) Range(_ context.Context, r *pb.RangeRequest, _ ...grpc.CallOption) (*pb.RangeResponse, error) {
	got := &pb.RangeResponse{Header: &pb.ResponseHeader{Revision: 1}}
	if puts := s.puts.Load(); puts != nil {
		got.Header.Revision = 2
		for _, kv := range *puts {
			if string(r.Key) <= string(kv.Key) && string(kv.Key) < string(r.RangeEnd) {
				got.Kvs, got.Count = append(got.Kvs, kv), 1
			}
		}
	}
	return got, nil
}

func (s *stub) Txn(_ context.Context, txn *pb.TxnRequest, _ ...grpc.CallOption) (*pb.TxnResponse, error) {
	answer := &pb.TxnResponse{Header: &pb.ResponseHeader{Revision: 2}, Succeeded: true}
	var puts []*mvccpb.KeyValue
	for _, op := range txn.Success {
		if put := op.GetRequestPut(); put != nil {
			puts = append(puts, &mvccpb.KeyValue{Key: put.Key, Value: put.Value, Lease: put.Lease, CreateRevision: 2, ModRevision: 2, Version: 1})
		}
	}
	if len(puts) > 0 {
		s.puts.Store(&puts)
		s.events <- clientv3.WatchResponse{Header: answer.Header, Events: []*clientv3.Event{{Kv: puts[0]}}}
		answer.Responses = []*pb.ResponseOp{{Response: &pb.ResponseOp_ResponseRange{ResponseRange: &pb.RangeResponse{Kvs: puts[1:]}}}}
	}
	return answer, nil
}

func (s *stub) Grant(_ context.Context, ttl int64) (*clientv3.LeaseGrantResponse, error) {
	return &clientv3.LeaseGrantResponse{ID: 1, TTL: ttl}, nil
}

func (s *stub) KeepAliveOnce(context.Context, clientv3.LeaseID) (*clientv3.LeaseKeepAliveResponse, error) {
	if s.down.Load() {
		return nil, errDown
	}
	return &clientv3.LeaseKeepAliveResponse{TTL: 16}, nil
}

func (s *stub) TimeToLive(context.Context, clientv3.LeaseID, ...clientv3.LeaseOption) (*clientv3.LeaseTimeToLiveResponse, error) {
	return &clientv3.LeaseTimeToLiveResponse{TTL: 15, GrantedTTL: 16}, nil
}

func (s *stub) Revoke(context.Context, clientv3.LeaseID) (*clientv3.LeaseRevokeResponse, error) {
	return nil, nil
}

type stubWatcher struct {
	clientv3.Watcher
	events chan clientv3.WatchResponse
}

func (w stubWatcher) Watch(ctx context.Context, _ string, _ ...clientv3.OpOption) clientv3.WatchChan {
	context.AfterFunc(ctx, func() { close(w.events) })
	return w.events
}

func TestLeaseIsRenewedAndJudgedWhileTheOwnerIsStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &stub{events: make(chan clientv3.WatchResponse, 2)}
		s.events <- clientv3.WatchResponse{Header: &pb.ResponseHeader{}, Created: true}
		client := clientv3.NewCtxClient(t.Context())
		client.KV, client.Lease, client.Watcher = clientv3.NewKVFromKVClient(s, nil), s, stubWatcher{events: s.events}
		c := keylock.Must(New(client, Config{}))
		defer func() { require.NoError(t, c.Close(t.Context())) }()
		hold := keylock.Must(c.Lock(t.Context(), "k"))
		defer hold.Release()

		resume := make(chan struct{})
		defer close(resume)
		c.o.post(func() { <-resume })
		time.Sleep(time.Minute + time.Second)
		require.NoError(t, hold.Context().Err())

		s.down.Store(true) // a second after the last renewal, which is good for 10
		time.Sleep(9*time.Second - time.Nanosecond)
		require.NoError(t, hold.Context().Err())
		time.Sleep(time.Nanosecond)
		synctest.Wait()
		require.Equal(t, ErrLost, context.Cause(hold.Context()))
	})
}
