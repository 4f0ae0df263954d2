package etcdlock

import (
	"context"
	"slices"

	"github.com/keylock/keylock/etcdlock/internal/rules"
)

// A Hold is a granted key, or several. It may be copied and passed to other
// goroutines. The zero Hold holds nothing.
type Hold struct{ c *call }

// Release ends the hold's context and gives the keys back, without waiting for
// etcd. Later calls on the same Coordinator see that, and others do when etcd
// commits it. Calling it again, on a copy or on the zero Hold does nothing.
func (h Hold) Release() {
	if c := h.c; c != nil {
		c.cancel(nil)
		c.owner.post(c.end)
	}
}

var ended = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// Context has the values of the context given to Lock. It ends only on release, or
// with cause [ErrLost]. The zero Hold's has ended.
func (h Hold) Context() context.Context {
	if h.c == nil {
		return ended
	}
	return holdContext{h.c.ctx, h.c}
}

// Token returns the hold's fencing token; see [Token]. It is 0 for a Hold of no keys.
func (h Hold) Token() int64 {
	if h.c == nil {
		return 0
	}
	return h.c.Token
}

// Token returns the fencing token of the innermost hold of key in ctx, which is the
// context given to a callback or a [Hold.Context].
//
// Tokens grow in line order. A store keeps the largest it has seen for each key,
// raises that on reads as well as writes, and refuses smaller ones. That fences
// holds that run alone; it cannot enforce permits above 1.
func Token(ctx context.Context, key string) (int64, bool) {
	token, ok := ctx.Value(tokenOf(key)).(int64)
	return token, ok
}

type tokenOf string

type holdContext struct {
	context.Context
	call *call
}

func (c holdContext) Value(key any) any {
	if asked, ok := key.(tokenOf); ok {
		normal := c.call.owner.cfg.normalize(string(asked))
		if slices.ContainsFunc(c.call.Claims, func(c rules.Claim) bool { return c.Key == normal }) {
			return c.call.Token
		}
	}
	return c.Context.Value(key)
}
