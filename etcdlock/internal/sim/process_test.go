package sim

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/etcdlock/internal/rules"
	"github.com/keylock/keylock/etcdlock/internal/view"
)

// A process stands where package etcdlock does: it feeds a Machine and its View, and
// carries out their effects.
type process struct {
	*world
	name             string
	rules            *rules.Machine
	view             *view.View
	released         bool // it writes records as the first release does
	closing, hurried bool

	proxy   proxy
	mailbox []func()
	armedAt time.Time
	warned  map[*rules.Lease]time.Time // when, by its keeper

	stalledUntil, pausedUntil, cutUntil time.Time
}

func (w *world) start() {
	p := &process{world: w, name: fmt.Sprintf("%c", 'A'+len(w.processes)), released: w.oneIn(4), warned: map[*rules.Lease]time.Time{}}
	p.rules = rules.New(timing, 50, rand.New(rand.NewPCG(w.rng.Uint64(), 0)), p)
	p.view, p.proxy.waiting = view.New(p.rules, p), map[int64][]func(*rules.Failure){}
	w.processes = append(w.processes, p)
	p.makeCalls()
}

func (p *process) close(hurry bool) {
	p.logf("%s closes; hurry: %v", p.name, hurry)
	p.closing, p.hurried = true, hurry
	if p.post(p.rules.Close); hurry {
		p.post(p.rules.Hurry)
	}
}

func (p *process) whenRunning(do func()) {
	if p.now.Before(p.pausedUntil) {
		p.at(p.pausedUntil, func() { p.whenRunning(do) })
	} else {
		do()
	}
}

func (p *process) post(message func()) {
	if p.mailbox = append(p.mailbox, message); len(p.mailbox) == 1 {
		p.after(p.upTo(time.Millisecond), p.serve)
	}
}

func (p *process) serve() {
	if until := later(p.stalledUntil, p.pausedUntil); p.now.Before(until) {
		p.at(until, p.serve)
		return
	}
	messages := p.mailbox
	p.mailbox = nil
	for _, message := range messages {
		p.rules.Advance(p.now)
		message()
	}
	if wake := p.view.Proceed(); !wake.IsZero() && (p.armedAt.IsZero() || wake.Before(p.armedAt)) {
		p.armedAt = wake
		p.at(wake, func() {
			if p.armedAt.Equal(wake) {
				p.post(func() { p.armedAt = time.Time{} })
			}
		})
	}
}

func (p *process) GrantLease(patience time.Duration) {
	sent := p.now
	ask(p, patience, func() (int64, *rules.Failure) { return p.store.grant(), nil }, func(id int64, f *rules.Failure) {
		if f != nil {
			p.post(func() { p.rules.LeaseFailed(f) })
		} else {
			p.logf("%s gets lease %x", p.name, id)
			p.post(func() { p.rules.LeaseGranted(id, sent, ttl) })
		}
	})
}

func (p *process) Revoke(l *rules.Lease, patience time.Duration) {
	ask(p, patience, func() (bool, *rules.Failure) {
		p.store.endLease(l.ID, "is given up")
		return true, nil
	}, func(_ bool, f *rules.Failure) { p.post(func() { p.rules.Revoked(l, f) }) })
}

func (p *process) Write(b *rules.Batch) {
	values := make([][]byte, len(b.Puts))
	for i := range b.Puts {
		if values[i] = view.Encode(b.Puts, i, p.name); p.released {
			values[i] = view.Encode(b.Puts[:i+1], i, p.name)
		}
	}
	ask(p, b.Patience, func() (receipt, *rules.Failure) { return p.store.write(b, values, p.released) }, func(r receipt, f *rules.Failure) {
		if f != nil {
			p.logf("%s's batch fails: %v", p.name, f.Err)
			p.post(func() { p.rules.WriteFailed(f) })
		} else {
			p.post(func() { p.view.Written(r.applied, r.found, r.census) })
		}
	})
}

func (p *process) Keep(k *rules.Keeper) (stop func()) {
	stop = func() { p.warned[k.Lease] = cmp.Or(p.warned[k.Lease], p.now) }
	var turn int // a timer of an earlier turn is void
	var step func()
	step = func() {
		if !p.warned[k.Lease].IsZero() {
			return
		}
		duty, wake := k.Step(p.now)
		if sent := p.now; duty == rules.Warn {
			p.logf("%s's keeper warns of lease %x", p.name, k.Lease.ID)
			stop()
			p.post(func() {})
			return
		} else if duty == rules.Renew {
			p.renew(k.Lease.ID, func(lasts time.Duration, f *rules.Failure) {
				if f != nil {
					k.Failed(sent, p.now, f)
				} else {
					k.Renewed(sent, lasts)
				}
				step()
			})
		}
		turn++
		mine := turn
		p.at(wake, func() {
			if mine == turn {
				p.whenRunning(step)
			}
		})
	}
	p.after(0, step)
	return stop
}

func (p *process) renew(lease int64, answer func(lasts time.Duration, f *rules.Failure)) {
	sent := p.now
	p.keepAlive(lease, func(f *rules.Failure) {
		if f != nil {
			answer(0, f)
			return
		}
		took := p.now.Sub(sent)
		p.timeToLive(lease, func(left int64, f *rules.Failure) {
			if f != nil {
				answer(0, f)
			} else {
				answer(view.Renewal{Took: took, Left: left, Granted: int64(granted / time.Second)}.Lasts())
			}
		})
	})
}

func (p *process) Follow(session int) {
	s := &p.store
	s.watches = slices.DeleteFunc(s.watches, func(w *watch) bool { return w.p == p })
	type load struct {
		census  view.Census
		records []*view.Record
	}
	ask(p, ttl, func() (load, *rules.Failure) {
		l := load{census: s.census(true)}
		for _, path := range slices.Sorted(maps.Keys(s.records)) {
			l.records = append(l.records, prefix.Decode(s.records[path]))
		}
		return l, nil
	}, func(l load, f *rules.Failure) {
		if f != nil {
			p.post(func() { p.view.Broke(session, f) })
			return
		}
		p.logf("%s loads r%d", p.name, l.census.Revision)
		w := &watch{p: p, session: session, next: l.census.Revision + 1}
		p.post(func() { p.view.Loaded(session, l.census, l.records) })
		s.watches = append(s.watches, w)
		w.wake()
	})
}

func (p *process) Audit(patience time.Duration) {
	ask(p, patience, func() (view.Census, *rules.Failure) { return p.store.census(true), nil }, func(c view.Census, f *rules.Failure) {
		if f != nil {
			p.post(func() { p.view.AuditFailed(f) })
		} else {
			p.post(func() { p.view.Audited(c) })
		}
	})
}

// A call is one user's, from its arrival until its release.
type call struct {
	rules.Request
	p                      *process
	path                   string // of its record, once it holds
	answered, warned, over bool
}

const keys = 5

func (p *process) makeCalls() {
	if p.calm || p.closing {
		return
	}
	for range pick(p.world, []int{1, 1, 1, 2, 5}) {
		p.call()
	}
	p.after(p.upTo(beat), func() { p.whenRunning(p.makeCalls) })
}

func (p *process) call() {
	p.calls++
	c := &call{p: p}
	c.Caller, c.Began, c.Bytes = c, p.now, pick(p.world, []int{100, 100, 100, 20_000})
	c.Request.Request = keylock.Must(keylock.NewRequest(
		keylock.Label(fmt.Sprint(p.name, p.calls)),
		pick(p.world, []keylock.Option{{}, keylock.Weight(2), keylock.Shared(), keylock.Exclusive()}),
		pick(p.world, []keylock.Option{{}, {}, keylock.NoWait(), keylock.Timeout(p.upTo(2 * beat))}),
	))
	for _, key := range p.rng.Perm(keys)[:pick(p.world, []int{1, 1, 2})] {
		c.Claims = append(c.Claims, rules.Claim{Key: fmt.Sprint("k", key), Permits: 2 + p.rng.IntN(2)})
	}
	p.open++
	p.post(func() { p.rules.Admit(&c.Request) })
	if p.oneIn(3) {
		p.after(p.upTo(pick(p.world, []time.Duration{20 * time.Millisecond, ttl})), func() {
			p.whenRunning(func() {
				if c.path == "" {
					c.leave("gives up")
				}
			})
		})
	}
}

func (c *call) Answer(err error) {
	p := c.p
	if c.answered {
		p.fail("%s is answered twice", c.Label)
	}
	c.answered = true
	p.after(p.upTo(time.Millisecond), func() {
		p.whenRunning(func() {
			if err == nil && !c.warned {
				err = c.Lease.Lost(p.now)
			}
			if err != nil || c.warned {
				c.leave(fmt.Sprint("fails: ", err))
			} else if !c.over {
				c.hold()
			}
		})
	})
}

func (c *call) Warn(why error) {
	c.p.logf("%s is warned: %v", c.Label, why)
	c.warned = true
}

func (c *call) isWarned() bool { return c.warned || !c.p.warned[c.Lease].IsZero() }

func (c *call) hold() {
	p := c.p
	c.path = prefix.Record(c.ID())
	p.logf("%s holds %v with token %d, by record %s", c.Label, c.Claims, c.Token, short(c.path))
	p.began(c)
	work := 50 * time.Millisecond
	if !p.calm && p.oneIn(30) {
		work = 2 * ttl
	}
	var finish func()
	finish = func() {
		if p.robbed[c.path] && !c.isWarned() { // it stays, to show that it will be told
			p.after(beat, finish)
		} else {
			p.whenRunning(func() { p.finished(c); c.leave("releases") })
		}
	}
	p.after(p.upTo(work), finish)
}

func (c *call) leave(how string) {
	if !c.over {
		c.p.logf("%s %s", c.Label, how)
		c.over = true
		c.p.open--
		c.p.post(func() { c.p.rules.End(&c.Request, context.Canceled) })
	}
}
