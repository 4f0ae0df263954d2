package etcd

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A cable is a TCP proxy to each member, which can be cut.
type cable struct {
	endpoints []string
	whole     atomic.Pointer[chan struct{}] // closed while traffic flows
	era       atomic.Pointer[era]
}

// An era ends by closing the connections made in it.
type era struct {
	context.Context
	end context.CancelFunc
}

func (s *site) cable() *cable {
	c := new(cable)
	c.cut()
	c.mend()
	c.drop()
	var wg sync.WaitGroup
	s.t.Cleanup(func() { c.mend(); c.drop(); wg.Wait() })
	for _, member := range s.endpoints {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(s.t, err)
		s.t.Cleanup(func() { _ = l.Close() })
		c.endpoints = append(c.endpoints, l.Addr().String())
		wg.Go(func() {
			for near, err := l.Accept(); err == nil; near, err = l.Accept() {
				wg.Go(func() { c.carry(near, member) })
			}
		})
	}
	return c
}

// cut holds all bytes back, in silence, until mend delivers them late.
func (c *cable) cut() {
	held := make(chan struct{})
	c.whole.Store(&held)
}

func (c *cable) isCut() bool {
	select {
	case <-*c.whole.Load():
		return false
	default:
		return true
	}
}

func (c *cable) mend() {
	if c.isCut() {
		close(*c.whole.Load())
	}
}

// drop closes the present connections, and loses what they held back.
func (c *cable) drop() {
	ctx, end := context.WithCancel(context.Background())
	if old := c.era.Swap(&era{ctx, end}); old != nil {
		old.end()
	}
}

func (c *cable) carry(near net.Conn, member string) {
	ctx, end := context.WithCancel(c.era.Load())
	defer near.Close()
	defer end()
	far, err := net.Dial("tcp", member)
	if err != nil {
		return
	}
	defer far.Close()
	go func() { _, _ = io.Copy(gated{ctx, c, far}, near); end() }()
	go func() { _, _ = io.Copy(gated{ctx, c, near}, far); end() }()
	<-ctx.Done()
}

type gated struct {
	ctx   context.Context
	cable *cable
	to    io.Writer
}

func (g gated) Write(p []byte) (int, error) {
	select {
	case <-*g.cable.whole.Load():
		return g.to.Write(p)
	case <-g.ctx.Done():
		return 0, g.ctx.Err()
	}
}

var errDropped = status.Error(codes.Unavailable, "dropped by the test")

// A trick stands between a client and one of its transactions. commit sends that,
// and may be kept and called later.
type trick func(commit func() error) error

// onTxn plays each trick that is sent to it on the next transaction.
func onTxn(tricks <-chan trick) grpc.DialOption {
	return grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if _, isTxn := req.(*pb.TxnRequest); isTxn {
			select {
			case play := <-tricks:
				return play(func() error { return invoke(context.WithoutCancel(ctx), method, req, reply, cc, opts...) })
			default:
			}
		}
		return invoke(ctx, method, req, reply, cc, opts...)
	})
}

// deafWatch makes a client's watches lose all events for as long as deaf is set.
// One that has lost any stays silent for good, like a dead connection.
func deafWatch(deaf *atomic.Bool) grpc.DialOption {
	return grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, cc, method, opts...)
		if err != nil {
			return nil, err
		}
		return deafStream{stream, deaf}, nil
	})
}

type deafStream struct {
	grpc.ClientStream
	deaf *atomic.Bool
}

func (s deafStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	if r, ok := m.(*pb.WatchResponse); ok && len(r.Events) > 0 && s.deaf.Load() {
		<-s.Context().Done()
		return status.FromContextError(s.Context().Err()).Err()
	}
	return err
}
