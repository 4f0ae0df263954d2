package etcdlock

import (
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/keylock/keylock"
)

// explainRefusal runs on the owner.
func (c *call) explainRefusal(err error) error {
	if c.owner.cfg.Explain && (errors.Is(err, keylock.ErrBusy) || errors.Is(err, keylock.ErrTimeout)) {
		e := c.owner.view.Explain(&c.Request)
		e.Err = err
		return keylock.NewWaitError(e, nil)
	}
	return err
}

// giveUp returns the error of a call whose ctx has ended. It waits for the owner only
// if Explain or Observe needs to know how far the call had come.
func (c *call) giveUp(ctx context.Context) error {
	o := c.owner
	if !o.cfg.Explain && o.cfg.Observe == nil || len(c.Claims) == 0 {
		return ctx.Err()
	}
	var e keylock.WaitError
	var trouble error
	o.ask(func() {
		e, trouble = o.view.Explain(&c.Request), o.rules.Trouble()
		c.end()
	})
	if e.Err = ctx.Err(); !o.cfg.Explain {
		return e.Err
	}
	cause := context.Cause(ctx)
	if cause == ctx.Err() { //nolint:errorlint // a cause that wraps it says more
		cause = trouble
	} else if trouble != nil {
		cause = fmt.Errorf("%w; %w", cause, trouble)
	}
	return keylock.NewWaitError(e, cause)
}

func (c *call) observe(ctx context.Context, err error) {
	observe := c.owner.cfg.Observe
	if observe == nil {
		return
	}
	waited := time.Since(c.Began)
	for i, claim := range c.Claims {
		info := keylock.WaitInfo[string]{Key: claim.Key, Request: c.Request.Request, Waited: waited, Err: err}
		if since := c.HeldSince[i]; !since.IsZero() {
			info.Waited, info.Err = since.Sub(c.Began), nil
		}
		observe(ctx, info)
	}
}

var notTheUsers = []string{reflect.TypeFor[Hold]().PkgPath() + ".", reflect.TypeFor[keylock.Hold]().PkgPath() + ".", "runtime."}

// callSite names the first caller outside keylock as the root package does, or gives ""
// for a call that a go statement started.
func callSite() string {
	var callers [8]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(4, callers[:])]) // past newCall and take
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if !slices.ContainsFunc(notTheUsers, func(pkg string) bool { return strings.HasPrefix(frame.Function, pkg) }) {
			dir, file := path.Split(frame.File)
			return fmt.Sprintf("%s/%s:%d", path.Base(dir), file, frame.Line)
		}
	}
	return ""
}
