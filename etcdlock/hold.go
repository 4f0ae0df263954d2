package etcdlock

import (
	"context"

	"github.com/keylock/keylock"
)

// A Hold is a [keylock.Hold] under another name.
type Hold struct{ h keylock.Hold }

func wrap(h keylock.Hold, err error) (Hold, error) { return Hold{h}, err }

// Release is [keylock.Hold.Release]. It waits for etcd only with Config.AwaitRelease.
func (h Hold) Release() { h.h.Release() }

// Context is [keylock.Hold.Context].
func (h Hold) Context() context.Context { return h.h.Context() }

// Token is [keylock.Hold.Token].
func (h Hold) Token() int64 { return h.h.Token() }

// Err is [keylock.Hold.Err].
func (h Hold) Err() error { return h.h.Err() }

// Token is [keylock.Token].
func Token(ctx context.Context, key string) (int64, bool) { return keylock.Token(ctx, key) }
