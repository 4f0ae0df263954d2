package main

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

// pipes is a listener in memory, whose deadlines follow synctest's clock.
type pipes chan net.Conn

func (p pipes) Addr() net.Addr { return &net.UnixAddr{} }
func (p pipes) Close() error   { close(p); return nil }
func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

// dial starts a bank with the accounts a and b, and sends it text. stop is its shutdown.
func dial(t *testing.T, locks *keylock.Coordinator[string], s settings, text string) (client net.Conn, stop func() error) {
	b := &bank{store: store{t.TempDir()}, locks: locks, timeout: s.timeout}
	require.NoError(t, b.store.write("a", 1))
	require.NoError(t, b.store.write("b", 1))
	server, listener := newServer(b.routes(), s), make(pipes)
	go func() { _ = server.Serve(listener) }()
	client, conn := net.Pipe()
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	listener <- conn
	keylock.Must(io.WriteString(client, text))
	synctest.Wait()
	return client, func() error {
		grace, cancel := context.WithTimeout(t.Context(), gracePeriod)
		defer cancel()
		return server.Shutdown(grace)
	}
}

const (
	transferBody = `{"from":"a","to":"b","amount":1}`
	transferHead = "POST /transfer HTTP/1.1\r\nHost: bank\r\nConnection: close\r\nContent-Length: "
)

func TestAStalledClientIsDroppedWithinTheGracePeriod(t *testing.T) {
	for name, tc := range map[string]struct {
		sent, answer string
		reads        bool
	}{
		"in the header":      {transferHead, "", true},
		"in the body":        {transferHead + "32\r\n\r\n" + transferBody[:9], "408 Request Timeout", true},
		"after the transfer": {transferHead + "33\r\n\r\n" + transferBody, "408 Request Timeout", true},
		"in an unused body":  {"GET /accounts HTTP/1.1\r\nHost: bank\r\nContent-Length: 9\r\n\r\n", "", true},
		"before the answer":  {transferHead + "32\r\n\r\n" + transferBody, "", false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, stop := dial(t, new(keylock.Coordinator[string]), settings{timeout: 2 * time.Second}, tc.sent)
				answer := make(chan []byte, 1)
				if tc.reads {
					go func() { text, _ := io.ReadAll(client); answer <- text }()
				} else {
					answer <- nil
				}
				require.NoError(t, stop())
				assert.Contains(t, string(<-answer), tc.answer)
			})
		})
	}
}

func TestALongWaitIsNotTakenForAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks keylock.Coordinator[string]
		time.AfterFunc(59*time.Second, keylock.Must(locks.TryLock("a")).Release)
		client, _ := dial(t, &locks, settings{timeout: time.Minute}, transferHead+"32\r\n\r\n"+transferBody)
		assert.Contains(t, string(keylock.Must(io.ReadAll(client))), "200 OK")
	})
}
