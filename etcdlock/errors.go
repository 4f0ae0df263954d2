package etcdlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var (
	// ErrLost means that a hold had begun, and may no longer protect anything.
	ErrLost = errors.New("etcdlock: hold was lost")
	// ErrUnavailable means that etcd did not answer, or that a waiter's lease was
	// lost. The key was not granted, and the callback did not run.
	ErrUnavailable = errors.New("etcdlock: etcd is unavailable")
)

// refusals are the answers that asking again would not change.
var refusals = []error{
	rpctypes.ErrNoSpace, rpctypes.ErrPermissionDenied, rpctypes.ErrUserEmpty, rpctypes.ErrAuthFailed,
	rpctypes.ErrRequestTooLarge, rpctypes.ErrTooManyOps, rpctypes.ErrLeaseNotFound,
}

// refusal words err for the caller if it is final. Otherwise it returns nil, and
// the call should be made again.
func (l *link) refusal(err error, what string) error {
	switch {
	case err == nil:
		return nil
	case l.client.Ctx().Err() != nil:
		return fmt.Errorf("%w: the etcd client is closed", ErrUnavailable)
	case slices.ContainsFunc(refusals, func(known error) bool { return errors.Is(err, known) }),
		status.Code(err) == codes.ResourceExhausted: // past a size limit of gRPC's
		return fmt.Errorf("etcdlock: etcd refused to %s under %q: %w", what, l.cfg.Prefix, err)
	}
	return nil
}

const retryPause = 50 * time.Millisecond

// pause sleeps for d, and reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
