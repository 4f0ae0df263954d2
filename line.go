package keylock

// A line is one key's holders and waiters, and the rules for who is next.
type line[K comparable] struct {
	permits int
	taken   int             // can exceed permits after the limit was lowered
	holders list[ticket[K]] // in order of grant
	waiters *queue[K]       // nil until there is one, since most keys never have any
}

// admits reports whether a newcomer is granted at once: it would stand first, and fits.
func (l *line[K]) admits(r *Request) bool {
	if first := l.waiters.first(); first != nil && r.Priority <= first.Priority {
		return false
	}
	return l.usage().fits(r)
}

// next returns the waiter to grant now, if any. Only the first can be.
func (l *line[K]) next() *ticket[K] {
	if t := l.waiters.first(); t != nil && (l.holders.len == 0 || l.usage().fits(&t.Request)) {
		return t
	}
	return nil
}

// isFull reports whether the holders have taken every permit, so that nobody fits.
func (l *line[K]) isFull() bool { return l.taken >= l.permits }

func (l *line[K]) addWaiter(t *ticket[K]) {
	if l.waiters == nil {
		l.waiters = new(queue[K])
	}
	l.waiters.insert(t)
}

func (l *line[K]) addHolder(t *ticket[K]) {
	l.holders.push(&t.link, t)
	l.taken += t.Weight
}

func (l *line[K]) removeHolder(t *ticket[K]) {
	l.holders.remove(&t.link)
	l.taken -= t.Weight
}

func (l *line[K]) usage() usage {
	u := usage{free: l.permits - l.taken, holds: l.holders.len}
	if t := l.holders.first(); t != nil {
		u.exclusive, u.shared = t.Exclusive, t.Shared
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
func (u usage) fits(r *Request) bool {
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

func (u usage) with(r *Request) usage {
	return usage{u.free - r.Weight, u.holds + 1, r.Exclusive, r.Shared}
}

func (u usage) without(r *Request) usage {
	return usage{u.free + r.Weight, u.holds - 1, u.exclusive, u.shared}
}

func (u usage) available() int {
	if u.exclusive || u.shared {
		return 0
	}
	return max(0, u.free)
}
