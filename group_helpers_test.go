package keylock_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

type groupConfig = keylock.GroupConfig

var errTask = errors.New("the task failed")

func mustGroup[K comparable](t *testing.T, c *keylock.Coordinator[K], cfg groupConfig) *keylock.Group[K] {
	t.Helper()
	g, err := c.Group(t.Context(), cfg)
	require.NoError(t, err)
	return g
}

// A stream is a group in a bubble, whose tasks run until the test ends them. A task's
// name gives its keys: "a1" is Go on a, "ab2" is GoAll on a and b, "#3" is a Checkpoint, and
// "^4" is a CheckpointLatest.
type stream struct {
	*keylock.Group[string]
	t      *testing.T
	cancel context.CancelCauseFunc
	begun  chan string
	ends   map[string]chan error
}

func newStream(t *testing.T, c *coordinator, cfg groupConfig) *stream {
	ctx, cancel := context.WithCancelCause(t.Context())
	g, err := c.Group(ctx, cfg)
	require.NoError(t, err)
	return &stream{Group: g, t: t, cancel: cancel, begun: make(chan string, 100), ends: map[string]chan error{}}
}

// try gives one task, and returns what the group says.
func (s *stream) try(name string, opts ...keylock.Option) error {
	end := make(chan error, 1)
	s.ends[name] = end
	fn := func(context.Context) error {
		s.begun <- name
		select {
		case err := <-end:
			return err
		case <-s.t.Context().Done(): // the test has failed
			return nil
		}
	}
	switch keys := strings.Split(strings.TrimRight(name, "0123456789"), ""); {
	case keys[0] == "#":
		return s.Checkpoint(fn)
	case keys[0] == "^":
		return s.CheckpointLatest(fn)
	case len(keys) == 1:
		return s.Go(keys[0], fn, opts...)
	default:
		return s.GoAll(keys, fn, opts...)
	}
}

// give lets each task settle before the next, so that it is plain which is ready first.
func (s *stream) give(names string, opts ...keylock.Option) {
	s.t.Helper()
	for name := range strings.FieldsSeq(names) {
		s.offer(name, opts...).failed(nil)
	}
}

// offer is try in the background.
func (s *stream) offer(name string, opts ...keylock.Option) *pending {
	return startFunc(s.t, func(context.Context) error { return s.try(name, opts...) })
}

func (s *stream) succeed(names string) {
	for name := range strings.FieldsSeq(names) {
		s.end(name, nil)
	}
}

func (s *stream) end(name string, err error) {
	s.ends[name] <- err
	synctest.Wait()
}

// began checks that exactly these have begun since it was last called.
func (s *stream) began(names string) {
	s.t.Helper()
	synctest.Wait()
	require.ElementsMatch(s.t, strings.Fields(names), received(s.begun), "what began")
}

func (s *stream) startWait() *pending {
	return startFunc(s.t, func(context.Context) error { return s.Wait() })
}

// done checks that Wait returns want at once, and that nothing more has begun.
func (s *stream) done(want error) {
	s.t.Helper()
	s.startWait().failed(want)
	s.began("")
}

// received empties a buffered channel.
func received[T any](ch chan T) (all []T) {
	for len(ch) > 0 {
		all = append(all, <-ch)
	}
	return all
}

// never is a task or checkpoint that must not run.
func never(t *testing.T) func(context.Context) error {
	return func(context.Context) error {
		t.Error("this should never have run")
		return nil
	}
}

// liveGoroutines counts the bubble's, once they are all blocked. runtime.NumGoroutine
// also counts hundreds that have just ended, while the runtime moves them between lists.
func liveGoroutines() int {
	synctest.Wait()
	stacks := make([]byte, 4<<20)
	return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), "synctest bubble")
}
