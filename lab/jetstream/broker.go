package main

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// startServer runs NATS with JetStream in this process, on loopback, with its files in dir.
func startServer(dir string) (url string, stop func(), err error) {
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: dir, NoSigs: true,
	})
	if err != nil {
		return "", nil, err
	}
	if s.Start(); !s.ReadyForConnections(time.Minute) {
		s.Shutdown()
		return "", nil, errors.New("the NATS server did not start")
	}
	return s.ClientURL(), s.Shutdown, nil
}

// A client is a connection, and the stream of orders, whose subjects are orders.ID.
type client struct {
	jetstream.JetStream
	orders jetstream.Stream
}

func connect(ctx context.Context, url string) (c client, err error) {
	conn, err := nats.Connect(url)
	if err != nil {
		return c, err
	}
	if c.JetStream, err = jetstream.New(conn); err == nil {
		c.orders, err = c.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: "orders", Subjects: []string{"orders.*"}})
	}
	if err != nil {
		conn.Close()
	}
	return c, err
}

// close sends the acknowledgements that are still buffered.
func (c client) close() { c.Conn().Close() }
