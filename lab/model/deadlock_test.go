package model

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/keylock/keylock"
)

// A frame is one callback of a nested program, running or waiting to.
type frame struct {
	parent *frame
	label  string
	keys   []string
	mode   mode
	weight int

	cancel context.CancelFunc
	leave  chan struct{}
	inside context.Context // set once it runs
	err    error
}

// A program is its unfinished frames, in order of arrival.
type program struct {
	permits int
	frames  []*frame
	made    int
}

// runs reports whether frame i holds its keys, once the frames in the set done have
// finished: in each line, it and all that are ahead of it must fit together.
func (p *program) runs(i int, done uint) bool {
	me := p.frames[i]
	for _, key := range me.keys {
		total := me.weight
		for j, ahead := range p.frames[:i] {
			if done&(1<<j) != 0 || !slices.Contains(ahead.keys, key) {
				continue
			}
			if total += ahead.weight; me.mode == exclusive || ahead.mode != me.mode || total > p.permits {
				return false
			}
		}
	}
	return true
}

func (p *program) canFinish(i int, done uint) bool {
	for j, child := range p.frames {
		if child.parent == p.frames[i] && done&(1<<j) == 0 {
			return false
		}
	}
	return done&(1<<i) == 0 && p.runs(i, done)
}

// everRuns tries every order in which frames can finish.
func (p *program) everRuns(i int, done uint, tried map[uint]bool) bool {
	if p.runs(i, done) {
		return true
	}
	tried[done] = true
	for j := range p.frames {
		if next := done | 1<<j; !tried[next] && p.canFinish(j, done) && p.everRuns(i, next, tried) {
			return true
		}
	}
	return false
}

func TestDeadlocksMatchBruteForce(t *testing.T) {
	seen := outcomes{}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			p := &program{permits: rapid.IntRange(1, 3).Draw(t, "permits")}
			c := keylock.Must(keylock.New(keylock.Config[string]{DetectDeadlocks: true, Permits: p.permits}))
			defer func() {
				c.Close()
				for _, f := range p.frames {
					f.cancel()
					close(f.leave)
				}
			}()
			enter := func(t *rapid.T) { p.enter(t, c, seen) }
			t.Repeat(map[string]func(*rapid.T){"enter": enter, "enter too": enter, "end": p.end, "": func(t *rapid.T) {
				for i, f := range p.frames {
					same(t, f.label+" runs", []any{p.runs(i, 0), nil}, []any{f.inside != nil, f.err})
				}
			}})
		})
	})
	seen.require(t, "nested wait allowed", "deadlock of one step", "deadlock of several steps", "deadlock behind a waiter")
}

func (p *program) enter(t *rapid.T, c *keylock.Coordinator[string], seen outcomes) {
	if len(p.frames) >= 11 {
		t.Skip()
	}
	seen["request"]++
	p.made++
	f := &frame{label: fmt.Sprint("f", p.made), leave: make(chan struct{})}
	ctx := context.Background()
	if rapid.Bool().Draw(t, "nested") {
		f.parent = choose(t, p.frames, func(f *frame) bool { return f.inside != nil })
		ctx = f.parent.inside
	}
	f.keys = rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d", "e"}), 1, pick(t, "at most", 1, 2, 3)).Draw(t, "keys")
	opt := keylock.Shared()
	switch f.mode = pick(t, "mode", weighted, shared, exclusive, weighted); f.mode {
	case weighted:
		f.weight = rapid.IntRange(1, p.permits).Draw(t, "weight")
		opt = keylock.Weight(f.weight)
	case exclusive:
		opt = keylock.Exclusive()
	}
	byTicket := rapid.Bool().Draw(t, "by ticket")
	ctx, f.cancel = context.WithCancel(ctx)
	p.frames = append(p.frames, f)
	go func() {
		fn := func(ctx context.Context) error { f.inside = ctx; <-f.leave; return nil }
		switch {
		case len(f.keys) > 1:
			f.err = c.DoAll(ctx, f.keys, fn, opt, keylock.Label(f.label))
		case byTicket:
			f.err = keylock.Must(c.Reserve(f.keys[0], opt, keylock.Label(f.label))).Do(ctx, fn)
		default:
			f.err = c.Do(ctx, f.keys[0], fn, opt, keylock.Label(f.label))
		}
	}()
	synctest.Wait()

	stuck := !p.everRuns(len(p.frames)-1, 0, map[uint]bool{})
	same(t, "deadlock", stuck, errors.Is(f.err, keylock.ErrDeadlock))
	if !stuck {
		if f.parent != nil && f.inside == nil {
			seen["nested wait allowed"]++
		}
		return
	}
	p.remove(f)
	report := f.err.Error()
	if steps := strings.Count(report, "held by"); steps == 1 {
		seen["deadlock of one step"]++
	} else if steps > 1 {
		seen["deadlock of several steps"]++
	}
	if strings.Contains(report, "behind") {
		seen["deadlock behind a waiter"]++
	}
	// The report must come full circle, to a hold that the request's own callers keep.
	for outer := f; !strings.Contains(report, fmt.Sprintf("held by %q, which cannot", outer.label)); outer = outer.parent {
		if outer.parent == nil {
			t.Fatalf("%s is not a cycle through %s", report, f.label)
		}
	}
}

// end lets a callback return, or cancels a waiter.
func (p *program) end(t *rapid.T) {
	p.remove(choose(t, p.frames, func(f *frame) bool { return f.inside == nil || p.canFinish(slices.Index(p.frames, f), 0) }))
}

func (p *program) remove(f *frame) {
	p.frames = without(p.frames, f)
	f.cancel()
	close(f.leave)
	synctest.Wait()
}
