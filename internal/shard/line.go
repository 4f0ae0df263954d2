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
		u.like = &p.Terms
	}
	return u
}

// usage sums up a key's holders. It is a plain value, so that the deadlock
// detector can play a line forward on a copy.
type usage struct {
	free  int // permits; negative after the limit was lowered
	holds int
	like  *Terms // for the mode of the holders, if there are any
}

// fits reports whether r may run now. Alone it may, even if a lowered limit has made it too heavy.
func (u usage) fits(r *Terms) bool { return u.holds == 0 || Fits(r, u.like, u.free) }

// Fits reports whether asked may run beside holders like held, who leave so many permits free.
func Fits(asked, held *Terms, free int) bool {
	switch {
	case held.Exclusive || asked.Exclusive:
		return false
	case held.Shared || asked.Shared:
		return held.Shared && asked.Shared
	default:
		return asked.Weight <= free
	}
}

func (u usage) with(r *Terms) usage    { return usage{u.free - r.Weight, u.holds + 1, r} }
func (u usage) without(r *Terms) usage { return usage{u.free + r.Weight, u.holds - 1, u.like} }

func (u usage) available() int {
	if u.holds > 0 && u.like.Weight == 0 {
		return 0
	}
	return max(0, u.free)
}
