// Package embedded runs real etcd members on loopback, inside this process and without fsync.
package embedded

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// A Cluster is a set of members. It is not safe for concurrent use.
type Cluster struct {
	Endpoints []string

	dir     string
	configs []*embed.Config
	members []*embed.Etcd // nil while stopped
}

// Start starts n members, each with its Config passed through adjust, and waits for a leader.
func Start(n int, adjust ...func(*embed.Config)) (*Cluster, error) {
	urls, err := freeURLs(2 * n)
	if err != nil {
		return nil, err
	}
	c := &Cluster{members: make([]*embed.Etcd, n)}
	if c.dir, err = os.MkdirTemp("", "etcd"); err != nil {
		return nil, err
	}
	var peers []string
	for i := range n {
		client, peer := urls[i:i+1], urls[n+i:n+i+1]
		cfg := embed.NewConfig()
		cfg.Name = fmt.Sprint("m", i)
		cfg.Dir = filepath.Join(c.dir, cfg.Name)
		cfg.ListenClientUrls, cfg.AdvertiseClientUrls, cfg.ListenPeerUrls, cfg.AdvertisePeerUrls = client, client, peer, peer
		cfg.TickMs, cfg.ElectionMs, cfg.UnsafeNoFsync = 10, 100, true
		if n > 1 {
			cfg.TickMs, cfg.ElectionMs = 50, 500 // or a busy machine holds elections all the time
		}
		cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
		for _, f := range adjust {
			f(cfg)
		}
		c.configs, c.Endpoints = append(c.configs, cfg), append(c.Endpoints, client[0].Host)
		peers = append(peers, cfg.Name+"="+peer[0].String())
	}
	for i, cfg := range c.configs {
		cfg.InitialCluster = strings.Join(peers, ",")
		err = errors.Join(err, c.Restart(i))
	}
	for giveUp := time.Now().Add(time.Minute); err == nil && c.Leader() < 0; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(giveUp) {
			err = errors.New("etcd elected no leader")
		}
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	for _, m := range c.members {
		<-m.Server.ReadyNotify()
	}
	return c, nil
}

// freeURLs picks ports below the ephemeral range, so that no outgoing connection
// takes one while its member is stopped.
func freeURLs(n int) ([]url.URL, error) {
	var urls []url.URL
	for range 1000 {
		l, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", 12000+rand.IntN(20000)))
		if err != nil {
			continue
		}
		defer l.Close()
		if urls = append(urls, url.URL{Scheme: "http", Host: l.Addr().String()}); len(urls) == n {
			return urls, nil
		}
	}
	return nil, errors.New("found no free port on loopback")
}

// Restart starts member i with the data that it had.
func (c *Cluster) Restart(i int) (err error) {
	c.members[i], err = embed.StartEtcd(c.configs[i])
	return err
}

// Stop stops member i as a crash would, without handing over its leadership.
func (c *Cluster) Stop(i int) {
	if m := c.members[i]; m != nil {
		m.Server.HardStop()
		m.Close()
		c.members[i] = nil
	}
}

// Leader returns the index of the leader, or -1.
func (c *Cluster) Leader() int {
	for i, m := range c.members {
		if m != nil && m.Server.Leader() == m.Server.MemberID() {
			return i
		}
	}
	return -1
}

// Close stops all members and removes their data.
func (c *Cluster) Close() {
	var wg sync.WaitGroup
	for i := range c.members {
		wg.Go(func() { c.Stop(i) })
	}
	wg.Wait()
	_ = os.RemoveAll(c.dir)
}

// ClientConfig is a quiet client's, which reconnects quickly.
func ClientConfig(endpoints []string, opts ...grpc.DialOption) clientv3.Config {
	reconnect := grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, MaxDelay: 300 * time.Millisecond},
		MinConnectTimeout: 2 * time.Second,
	}
	return clientv3.Config{Endpoints: endpoints, Logger: zap.NewNop(), DialOptions: append(opts, grpc.WithConnectParams(reconnect))}
}
