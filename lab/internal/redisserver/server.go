// Package redisserver runs redis-server or valkey-server from the PATH, on loopback.
package redisserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// ErrNotInstalled means that there is no server to run.
var ErrNotInstalled = errors.New("neither redis-server nor valkey-server is on the PATH")

// Program returns the server that comes first on the PATH.
func Program() (string, error) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		for _, name := range []string{"redis-server", "valkey-server"} {
			if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
				return path, nil
			}
		}
	}
	return "", ErrNotInstalled
}

// A Server keeps its port and its files across restarts. It saves only when told to.
type Server struct {
	Addr, Port string
	Admin      *redis.Client

	dir  string
	args []string
	cmd  *exec.Cmd
}

// FreePort returns a port that nothing listens on just now.
func FreePort() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port), l.Close()
}

// Start runs a server with the given lines of configuration and arguments, on port if that is not "".
func Start(port, config string, args ...string) (s *Server, err error) {
	if s = (&Server{Port: port}); port == "" {
		if s.Port, err = FreePort(); err != nil {
			return nil, err
		}
	}
	if s.dir, err = os.MkdirTemp("", "redis"); err != nil {
		return nil, err
	}
	s.Addr, s.args = "127.0.0.1:"+s.Port, append([]string{filepath.Join(s.dir, "conf")}, args...)
	s.Admin = redis.NewClient(&redis.Options{Addr: s.Addr})
	config = fmt.Sprintf("bind 127.0.0.1\nport %s\ndir %s\nlogfile log\n%s\n", s.Port, s.dir, config)
	if err = os.WriteFile(s.args[0], []byte(config), 0o600); err == nil {
		err = s.Restart()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Plain is the configuration of a server that keeps nothing.
const Plain = "save \"\"\nrepl-diskless-sync-delay 0\n"

// Kill ends the server at once.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait()
		s.cmd = nil
	}
}

// Restart kills the server, and returns once a new one listens.
func (s *Server) Restart() error {
	s.Kill()
	program, err := Program()
	if err != nil {
		return err
	}
	cmd := exec.Command(program, s.args...)
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd = cmd
	for giveUp := time.Now().Add(30 * time.Second); time.Now().Before(giveUp); time.Sleep(5 * time.Millisecond) {
		if conn, err := net.Dial("tcp", s.Addr); err == nil && conn.Close() == nil {
			return nil
		}
	}
	log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return fmt.Errorf("%s did not start: %s", program, log)
}

// Close kills the server and removes its files.
func (s *Server) Close() {
	_ = s.Admin.Close()
	s.Kill()
	_ = os.RemoveAll(s.dir)
}

type silent struct{}

func (silent) Printf(context.Context, string, ...any) {}

// The client logs every connection that fails, and here many are made to.
func init() { redis.SetLogger(silent{}) }
