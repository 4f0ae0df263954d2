package sim

import (
	"time"

	"github.com/keylock/keylock/cluster/store"
)

// A proxy stands between a process and the store, as etcd grpc-proxy does. It answers
// every renewal of a lease that is waiting with the first reply that it gets.
type proxy struct {
	waiting      map[int64][]func(*store.Failure) // by lease
	deafFrom     time.Time                        // its requests are lost from then
	repliesFrom  time.Time                        // and its replies are kept until then
	mendedAt     time.Time
	onlyRenewals bool // other calls pass
}

// jam lets the proxy's requests pass a little longer, and delivers the replies late.
func (p *process) jam() {
	if p.now.Before(p.proxy.mendedAt) {
		return
	}
	p.proxy.deafFrom = p.now.Add(beat + p.upTo(beat/4))
	p.proxy.repliesFrom = p.now.Add(p.upTo(ttl - timing.Margin))
	p.proxy.mendedAt, p.proxy.onlyRenewals = p.now.Add(2*ttl), p.oneIn(2)
	p.logf("%s's proxy keeps replies for %v", p.name, p.proxy.repliesFrom.Sub(p.now))
}

// forward takes one of the proxy's calls to the store, and its reply back.
func (p *process) forward(serve func() (reply func())) {
	if p.now.Before(p.proxy.deafFrom) || !p.now.Before(p.proxy.mendedAt) {
		p.at(p.proxy.repliesFrom, serve())
	}
}

// keepAlive renews a lease. Its answer may be that of an earlier call.
func (p *process) keepAlive(lease int64, answer func(*store.Failure)) {
	reply, waiting := answerOnce(p, ttl, func(_ bool, f *store.Failure) { answer(f) }), p.proxy.waiting
	p.carry(func() {
		waiting[lease] = append(waiting[lease], func(f *store.Failure) { p.carry(func() { reply(true, f) }) })
		p.forward(func() func() {
			f := p.etcd.renew(lease)
			return func() {
				for _, reply := range waiting[lease] {
					reply(f)
				}
				delete(waiting, lease)
			}
		})
	})
}

// timeToLive passes through the proxy unshared.
func (p *process) timeToLive(lease int64, answer func(left int64, f *store.Failure)) {
	if p.proxy.onlyRenewals {
		ask(p, beat, func() (int64, *store.Failure) { return p.etcd.timeToLive(lease), nil }, answer)
		return
	}
	reply := answerOnce(p, beat, answer)
	p.carry(func() {
		p.forward(func() func() {
			left := p.etcd.timeToLive(lease)
			return func() { p.carry(func() { reply(left, nil) }) }
		})
	})
}
