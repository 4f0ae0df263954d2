package model

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/keylock/keylock"
)

var allKeys = []string{"a", "b", "c", "d"}

func TestLibraryAgreesWithTheModel(t *testing.T) {
	for _, shards := range []int{1, 3} {
		t.Run(fmt.Sprint("shards=", shards), func(t *testing.T) {
			seen := outcomes{}
			rapid.Check(t, func(t *rapid.T) {
				rapid.SyncTest(t, func(t *rapid.T) {
					d := newDriver(t, shards, seen)
					defer d.stop()
					t.Repeat(d.actions())
				})
			})
			seen.require(t, "step", string(ok), string(invalid), string(canceled), string(closed), string(busy), string(timeout), string(full),
				"granted after a wait", "timed out after a wait", "waiter failed by Close", "waiter cancelled", "several keys granted",
				"several keys failed", "limit changed under waiters", "too heavy, served alone", "evicted", "stale release", "unlocked",
				"nothing to unlock", "ticket used", "ticket cancelled", "ticket used twice", "Shutdown drained", "Shutdown gave up")
		})
	}
}

// A driver makes each call on the library and on the model.
type driver struct {
	c     *keylock.Coordinator[string]
	cfg   keylock.Config[string]
	m     *contract
	epoch time.Time

	made      int
	calls     []*call // those that have not ended
	stale     []keylock.Hold
	tickets   []*reservation
	shutdowns []*shutdown
}

// A call is a blocking call of the library, beside the model's request.
type call struct {
	*request
	several bool
	cancel  context.CancelFunc
	leave   chan struct{} // ends a callback
	counted bool

	// Written by the call's goroutine, and read after synctest.Wait.
	inside, returned bool
	hold             keylock.Hold
	err              error
}

type reservation struct {
	*request
	ticket keylock.Ticket
	used   bool
}

type shutdown struct {
	cancel context.CancelFunc
	result chan error
	gaveUp bool
}

func newDriver(t *rapid.T, shards int, seen outcomes) *driver {
	m := &contract{limit: map[string]int{}, keys: map[string]*keyState{}, seen: seen}
	cfg := keylock.Config[string]{
		Shards:          shards,
		Permits:         rapid.IntRange(0, 3).Draw(t, "permits"),
		MaxWaiters:      pick(t, "max waiters", 0, 3, 1),
		MaxIdleKeys:     pick(t, "max idle", 2, 1, -1, 100),
		Normalize:       strings.ToLower,
		DetectDeadlocks: shards == 1 && oneIn(t, 4, "detect"), // nothing nests here, so it must change nothing
	}
	m.maxWaiters, m.maxIdle = cfg.MaxWaiters, cfg.MaxIdleKeys
	for _, key := range allKeys {
		m.limit[key] = max(1, cfg.Permits)
	}
	if rapid.Bool().Draw(t, "changing limits") {
		cfg.Permits, cfg.PermitsFor = 0, func(key string) int { return m.limit[key] }
	}
	return &driver{c: keylock.Must(keylock.New(cfg)), cfg: cfg, m: m, epoch: time.Now()}
}

func pick[T any](t *rapid.T, label string, from ...T) T {
	return rapid.SampledFrom(from).Draw(t, label)
}

// oneIn is seldom true; rapid favours the ends of a range, so it looks at the middle.
func oneIn(t *rapid.T, n int, label string) bool { return rapid.IntRange(0, n-1).Draw(t, label) == n/2 }

// choose draws one of the items that suit, or skips the action.
func choose[T any](t *rapid.T, items []T, suits func(T) bool) T {
	items = slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !suits(item) })
	if len(items) == 0 {
		t.Skip()
	}
	return items[rapid.IntRange(0, len(items)-1).Draw(t, "which")]
}

func (d *driver) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"":             d.compare,
		"take one":     func(t *rapid.T) { d.take(t, pick(t, "call", "Do", "Lock")) },
		"take or try":  func(t *rapid.T) { d.take(t, pick(t, "call", "Lock", "TryLock", "Do")) },
		"take several": func(t *rapid.T) { d.take(t, pick(t, "call", "DoAll", "LockAll")) },
		"reserve":      d.reserve,
		"use ticket":   d.useTicket,
		"release":      d.release,
		"release too":  d.release,
		"cancel":       d.cancel,
		"sleep":        d.sleep,
		"limit":        d.changeLimit,
		"other": func(t *rapid.T) {
			others := []func(*rapid.T){d.unlock, d.releaseStale, d.end}
			others[rapid.IntRange(0, len(others)-1).Draw(t, "other")](t)
		},
	}
}

// drawRequest returns the same request in the model's words and the library's.
func (d *driver) drawRequest(t *rapid.T, n int, try bool) (*request, []string, []keylock.Option) {
	d.made++
	r := &request{label: fmt.Sprint("r", d.made), weight: 1, noWait: try}
	keys := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "A", "c", "B", "d"}), n, n).Draw(t, "keys")
	for _, key := range keys {
		r.keys = append(r.keys, strings.ToLower(key))
	}
	opts := []keylock.Option{keylock.Label("overridden"), {}, keylock.Label(r.label)}
	kind := pick(t, "mode", "plain", "weight", "shared", "exclusive", "weight", "plain")
	if oneIn(t, 20, "bad") {
		kind = pick(t, "how bad", "any weight", "clash")
	}
	switch kind {
	case "weight", "any weight":
		if r.weight = rapid.IntRange(0, 4).Draw(t, "weight"); kind == "weight" && n > 0 {
			r.weight = max(1, d.m.limit[r.keys[0]]-r.weight%2)
		}
		r.badOptions, opts = r.weight < 1, append(opts, keylock.Weight(r.weight))
	case "shared":
		r.mode, r.weight, opts = shared, 0, append(opts, keylock.Shared())
	case "exclusive":
		r.mode, r.weight, opts = exclusive, 0, append(opts, keylock.Exclusive())
	case "clash":
		r.badOptions, opts = true, append(opts, keylock.Shared(), keylock.Weight(1))
	}
	if oneIn(t, 8, "no wait") {
		r.noWait, opts = true, append(opts, keylock.NoWait())
	}
	if !r.noWait && rapid.Bool().Draw(t, "timed") || oneIn(t, 20, "timed anyway") {
		r.hasTimeout, r.timeout = true, pick[time.Duration](t, "timeout", 2, 1, 5, 0, -1, 3)*time.Second
		if n > 1 && r.timeout > 0 {
			// Two of these that fail at one instant would race to give their keys back.
			r.timeout += time.Duration(d.made)
		}
		r.badOptions, opts = r.badOptions || r.noWait, append(opts, keylock.Timeout(r.timeout))
	}
	return r, keys, opts
}

// launch runs body as the call for r, with a ctx that may be done already.
func (d *driver) launch(r *request, ctxDone bool, body func(context.Context, func(context.Context) error) (keylock.Hold, error)) *call {
	ctx, cancel := context.WithCancel(context.Background())
	if ctxDone {
		cancel()
	}
	c := &call{request: r, cancel: cancel, leave: make(chan struct{})}
	d.calls = append(d.calls, c)
	go func() {
		c.hold, c.err = body(ctx, func(context.Context) error { c.inside = true; <-c.leave; return nil })
		c.returned = true
	}()
	return c
}

func (d *driver) take(t *rapid.T, method string) {
	n, several := 1, strings.HasSuffix(method, "All")
	if several {
		n = pick(t, "how many", 2, 3, 0, 1, 2)
	}
	r, keys, opts := d.drawRequest(t, n, method == "TryLock")
	r.unlockable = method == "Lock" || method == "TryLock"
	ctxDone := method != "TryLock" && oneIn(t, 16, "ctx done")
	d.m.ask(r, ctxDone)
	d.launch(r, ctxDone, func(ctx context.Context, fn func(context.Context) error) (keylock.Hold, error) {
		switch method {
		case "Do":
			return keylock.Hold{}, d.c.Do(ctx, keys[0], fn, opts...)
		case "DoAll":
			return keylock.Hold{}, d.c.DoAll(ctx, keys, fn, opts...)
		case "Lock":
			return d.c.Lock(ctx, keys[0], opts...)
		case "LockAll":
			return d.c.LockAll(ctx, keys, opts...)
		default:
			return d.c.TryLock(keys[0], opts...)
		}
	}).several = several
}

func (d *driver) reserve(t *rapid.T) {
	r, keys, opts := d.drawRequest(t, 1, false)
	d.m.ask(r, false)
	ticket, err := d.c.Reserve(keys[0], opts...)
	want := r.result
	if want == pending {
		want = ok
	}
	same(t, "Reserve", want, resultOf(err))
	d.tickets = append(d.tickets, &reservation{r, ticket, err != nil})
}

func (d *driver) useTicket(t *rapid.T) {
	again := oneIn(t, 8, "again")
	res := choose(t, d.tickets, func(res *reservation) bool { return res.used == again })
	how, ctxDone := pick(t, "how", "Wait", "Do", "Cancel"), oneIn(t, 8, "ctx done")
	r := res.request
	res.used = true
	if how == "Cancel" {
		if res.ticket.Cancel(); !again {
			d.m.seen["ticket cancelled"]++
			d.m.end(r)
		}
		return
	}
	switch {
	case again:
		d.m.seen["ticket used twice"]++
		r = &request{result: invalid}
	case ctxDone:
		d.m.end(r)
		r.result = canceled
	case d.m.closed:
		d.m.end(r)
		r.result = closed
	default:
		d.m.seen["ticket used"]++
	}
	d.launch(r, ctxDone, func(ctx context.Context, fn func(context.Context) error) (keylock.Hold, error) {
		if how == "Do" {
			return keylock.Hold{}, res.ticket.Do(ctx, fn)
		}
		return res.ticket.Wait(ctx)
	})
}

func (d *driver) release(t *rapid.T) {
	c := choose(t, d.calls, func(c *call) bool { return c.result == ok })
	d.m.end(c.request)
	c.hold.Release()
	d.forget(c)
	same(t, "the end of "+c.label, []any{true, nil}, []any{c.returned, c.err})
}

func (d *driver) forget(c *call) {
	d.calls, d.stale = without(d.calls, c), append(d.stale, c.hold)
	close(c.leave)
	synctest.Wait()
	c.cancel()
}

func (d *driver) releaseStale(t *rapid.T) {
	choose(t, d.stale, func(h keylock.Hold) bool { return h != keylock.Hold{} }).Release()
	d.m.seen["stale release"]++
}

func (d *driver) cancel(t *rapid.T) {
	c := choose(t, d.calls, func(*call) bool { return true }) // to a holder it must do nothing
	if c.cancel(); c.result == pending {
		d.m.seen["waiter cancelled"]++
		c.result = canceled
		d.m.end(c.request)
	}
}

func (d *driver) unlock(t *rapid.T) {
	key := pick(t, "key", allKeys...)
	r := d.m.unlock(key)
	same(t, "Unlock", r != nil, d.c.Unlock(strings.ToUpper(key)))
	if r == nil {
		d.m.seen["nothing to unlock"]++
		return
	}
	d.m.seen["unlocked"]++
	synctest.Wait()
	d.forget(d.calls[slices.IndexFunc(d.calls, func(c *call) bool { return c.request == r })])
}

func (d *driver) sleep(t *rapid.T) {
	span := pick(t, "span", time.Second, 2*time.Second, time.Second-1, 1, 7*time.Second)
	d.m.sleep(span)
	time.Sleep(span)
}

func (d *driver) changeLimit(t *rapid.T) {
	if d.cfg.PermitsFor == nil {
		t.Skip()
	}
	d.m.limit[pick(t, "key", allKeys...)] = pick(t, "limit", 1, 3, 2, 4, 1, 0, 3, 2)
}

func (d *driver) end(t *rapid.T) {
	switch {
	case d.made < 50: // or few programs would get anywhere
		t.Skip()
	case len(d.shutdowns) > 0 && rapid.Bool().Draw(t, "give up"):
		d.shutdowns[0].gaveUp = true
		d.shutdowns[0].cancel()
		d.m.close()
	case oneIn(t, 3, "close"):
		d.c.Close()
		d.m.close()
	default:
		ctx, cancel := context.WithCancel(context.Background())
		s := &shutdown{cancel: cancel, result: make(chan error, 1)}
		d.shutdowns, d.m.refusing = append(d.shutdowns, s), true
		go func() { s.result <- d.c.Shutdown(ctx) }()
	}
}

// stop ends every goroutine, even after a failure, so that the bubble can close.
func (d *driver) stop() {
	d.c.Close()
	for _, s := range d.shutdowns {
		s.cancel()
	}
	for _, c := range d.calls {
		c.cancel()
		close(c.leave)
	}
}
