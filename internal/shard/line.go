package shard

import "github.com/keylock/keylock/internal/list"

// A line is one key's holders and waiters, and the rules for who is next.
type line[K comparable, S any] struct {
	permits int
	taken   int                    // can exceed permits after the limit was lowered
	holders list.List[Place[K, S]] // in order of grant
	waiters *queue[K, S]           // nil until there is one, since most keys never have any
}

// admits reports whether a newcomer is granted at once: it would stand first, and fits.
func (l *line[K, S]) admits(r *Terms) bool {
	if first := l.waiters.first(); first != nil && r.Priority <= first.Priority {
		return false
	}
	return l.usage().fits(r)
}

// next returns the waiter to grant now, if any. Only the first can be.
func (l *line[K, S]) next() *Place[K, S] {
	if p := l.waiters.first(); p != nil && l.usage().fits(&p.Terms) {
		return p
	}
	return nil
}

func (l *line[K, S]) addWaiter(p *Place[K, S]) {
	if l.waiters == nil {
		l.waiters = new(queue[K, S])
	}
	l.waiters.insert(p)
}

func (l *line[K, S]) addHolder(p *Place[K, S]) {
	l.holders.Push(&p.link, p)
	l.taken += p.Weight
}

func (l *line[K, S]) removeHolder(p *Place[K, S]) {
	l.holders.Remove(&p.link)
	l.taken -= p.Weight
}

func (l *line[K, S]) usage() usage {
	u := usage{free: l.permits - l.taken, holds: l.holders.Len()}
	if p := l.holders.First(); p != nil {
		u.exclusive, u.shared = p.Exclusive, p.Shared
	}
	return u
}

// usage sums up a key's holders. It is a plain value, so that the deadlock
// detector can play a line forward on a copy.
type usage struct {
	free              int // permits; negative after the limit was lowered
	holds             int
	exclusive, shared bool // the mode of the holders, if there are any
}

// fits reports whether r may run beside the present holders.
func (u usage) fits(r *Terms) bool {
	switch {
	case u.holds == 0:
		return true // even if a lowered limit has made r too heavy
	case u.exclusive || r.Exclusive:
		return false
	case u.shared || r.Shared:
		return u.shared && r.Shared
	default:
		return r.Weight <= u.free
	}
}

func (u usage) with(r *Terms) usage {
	return usage{u.free - r.Weight, u.holds + 1, r.Exclusive, r.Shared}
}

func (u usage) without(r *Terms) usage {
	return usage{u.free + r.Weight, u.holds - 1, u.exclusive, u.shared}
}

func (u usage) available() int {
	if u.exclusive || u.shared {
		return 0
	}
	return max(0, u.free)
}
