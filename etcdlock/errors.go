package etcdlock

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keylock/keylock/etcdlock/internal/rules"
)

// Calls return these wrapped, with the last error from etcd or the connection.
var (
	// ErrLost means that a hold had begun, and may no longer protect anything.
	ErrLost = rules.ErrLost
	// ErrUnavailable means that etcd did not answer, or that a waiter's lease or
	// record was lost. The key was not granted, and the callback did not run.
	ErrUnavailable = rules.ErrUnavailable
)

var errClientClosed = errors.New("the etcd client is closed")

// failure says what to do about err, the outcome of trying to do what. It is nil if err is.
func (l *link) failure(err error, what string) *rules.Failure {
	if err == nil {
		return nil
	}
	err = rpctypes.Error(err)
	is := func(known ...error) bool {
		return slices.ContainsFunc(known, func(k error) bool { return errors.Is(err, k) })
	}
	var kind rules.Kind
	switch code, client := status.Code(err), l.client.Ctx(); {
	case client != nil && client.Err() != nil: // a client built by hand has no context
		return &rules.Failure{Kind: rules.Final, Err: rules.Unavailable(errClientClosed)}
	case is(context.DeadlineExceeded, context.Canceled), code == codes.DeadlineExceeded:
		// Not wrapped, or it would pass for the end of the caller's own ctx.
		return &rules.Failure{Kind: rules.Silence, Err: fmt.Errorf("etcd was asked to %s and did not answer (%s)", what, rpctypes.ErrorDesc(err))}
	case is(rpctypes.ErrLeaseNotFound):
		kind = rules.LeaseGone
	case is(rpctypes.ErrTooManyOps):
		kind = rules.TooManyOps
	case is(rpctypes.ErrRequestTooLarge), code == codes.ResourceExhausted: // past a size limit of gRPC's
		kind = rules.TooLarge
	case is(rpctypes.ErrNoSpace, rpctypes.ErrCorrupt, rpctypes.ErrPermissionDenied, rpctypes.ErrUserEmpty, rpctypes.ErrAuthFailed, errStaleLogin),
		is(rpctypes.ErrInvalidAuthToken, rpctypes.ErrAuthOldRevision) && l.client.Token != "", // which is never refreshed
		code == codes.Unimplemented:
		kind = rules.Final
	default:
		return &rules.Failure{Err: fmt.Errorf("failed to %s: %w", what, err)}
	}
	return &rules.Failure{Kind: kind, Err: fmt.Errorf("etcdlock: etcd refused to %s under %q: %w", what, l.cfg.Prefix, err)}
}
