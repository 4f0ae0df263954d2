package etcdlock

import (
	"context"
	"fmt"
	"time"

	"github.com/keylock/keylock"
)

// Config sets up a [Coordinator]. Processes with the same Prefix share their keys.
type Config struct {
	// Prefix is where the records go. "" means "/keylock". One that contains #, ends in /
	// or has more than 1,024 bytes is ErrInvalid.
	Prefix string

	// The rest is as in [cluster.Config]. The lease in etcd is one second longer than the TTL.
	TTL          time.Duration
	Margin       time.Duration
	Name         string
	Permits      int
	PermitsFor   func(string) int
	Normalize    func(string) string
	Explain      bool
	Observe      func(context.Context, keylock.WaitInfo[string])
	AwaitRelease bool
}

const maxPrefixBytes = 1024

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", keylock.ErrInvalid, fmt.Sprintf(format, args...))
}
