package etcdlock

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keylock/keylock"
)

const (
	maxKeys         = 1024
	maxRequestBytes = 64 << 10
)

// A wish is a call's arguments, before they are checked.
type wish struct {
	keys     []string
	opts     []keylock.Option
	several  bool // errors name the index of a key
	detached bool // the hold outlives the caller's context
}

// A request is one call of this process, from its arrival until its release.
type request struct {
	keylock.Request
	owner   *owner
	claims  []claim
	indexes []int // of each claim among the caller's keys; nil for a call for one key
	encoded string
	began   time.Time
	ctx     context.Context // the hold's
	cancel  context.CancelCauseFunc
	answer  chan error

	// The owner's. The caller may read lease and token after a nil answer.
	lease     *lease
	token     int64
	id        uint64
	stage     stage
	path      string      // its etcd key, once sent
	value     string      // and what was written there
	index     int         // among the puts of its batch
	putAt     int64       // a revision at which its record existed, once etcd has said so
	record    *record     // once seen
	heldSince []time.Time // by claim; zero while awaited
	held      int
	due       time.Time // its place among the deadlines; zero if it has none
}

type stage uint8

const (
	unsent stage = iota
	sent
	waiting // its record has been seen
	holding
	over
)

// newRequest makes every check that needs no owner. It copies the caller's strings,
// which may borrow a buffer, because the request can outlive the call.
func (o *owner) newRequest(ctx context.Context, w wish) (*request, error) {
	req, err := keylock.NewRequest(w.opts...)
	if err != nil {
		return nil, err
	}
	r := &request{Request: req, owner: o, began: time.Now(), answer: make(chan error, 1)}
	size, seen := len(r.Label), make(map[string]bool)
	for i, key := range w.keys {
		if seen[key] {
			continue
		}
		seen[key] = true
		if size += len(key); size > maxRequestBytes {
			return nil, invalid("keys and label have more than %d bytes together", maxRequestBytes)
		} else if len(seen) > maxKeys {
			return nil, invalid("keys has more than %d distinct keys", maxKeys)
		}
		if w.several {
			r.indexes = append(r.indexes, i)
		}
		r.claims = append(r.claims, claim{strings.Clone(key), o.cfg.permits(key)})
		if err := r.claims[len(r.claims)-1].check(r.Weight); err != nil {
			return nil, r.blame(len(r.claims)-1, invalid("%v", err))
		}
	}
	if ctx == nil {
		return nil, invalid("ctx is nil")
	} else if err := ctx.Err(); err != nil {
		return nil, err
	}
	if w.detached {
		ctx = context.WithoutCancel(ctx)
	}
	r.Label, r.heldSince = strings.Clone(r.Label), make([]time.Time, len(r.claims))
	r.encoded = encode(r.Request, r.claims, o.cfg.Name)
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	return r, nil
}

// blame adds the index of a claim's key to err, in a call for several.
func (r *request) blame(claim int, err error) error {
	if r.indexes == nil {
		return err
	}
	return fmt.Errorf("%w (keys[%d])", err, r.indexes[claim])
}

func (r *request) blameAwaited(err error) error {
	return r.blame(slices.IndexFunc(r.heldSince, time.Time.IsZero), err)
}
