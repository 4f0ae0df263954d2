package keylock

// A line is one key's holders and waiters, and the rules for who is next. It
// knows no channel, goroutine or clock.
type line[K comparable] struct {
	usage
	holders list[ticket[K]] // in order of grant
	waiters list[ticket[K]] // in order of arrival
}

// admits reports whether a newcomer is granted at once. It never passes a waiter.
func (l *line[K]) admits(r *Request) bool {
	return l.waiters.len == 0 && l.fits(r)
}

// next returns the waiter to grant now, if any. Only the first can be.
func (l *line[K]) next() *ticket[K] {
	if t := l.waiters.first(); t != nil && l.fits(&t.req) {
		return t
	}
	return nil
}

func (l *line[K]) addHolder(t *ticket[K]) {
	l.holders.push(&t.link, t)
	l.take(&t.req)
}

func (l *line[K]) removeHolder(t *ticket[K]) {
	l.holders.remove(&t.link)
	l.give(&t.req)
}

// usage sums up a key's holders. It is a plain value, so that the deadlock
// detector can play a line forward on a copy.
type usage struct {
	permits           int
	taken             int // can exceed permits after the limit was lowered
	holds             int
	exclusive, shared bool // the mode of the holders, if there are any
}

// fits reports whether r may run beside the present holders.
func (u *usage) fits(r *Request) bool {
	switch {
	case u.holds == 0:
		return true // even if a lowered limit has made r too heavy
	case u.exclusive || r.Exclusive:
		return false
	case u.shared || r.Shared:
		return u.shared && r.Shared
	default:
		return r.Weight <= u.permits-u.taken
	}
}

func (u *usage) take(r *Request) {
	u.holds++
	u.taken += r.Weight
	u.exclusive, u.shared = r.Exclusive, r.Shared
}

func (u *usage) give(r *Request) {
	u.holds--
	u.taken -= r.Weight
}

func (u *usage) available() int {
	if u.holds > 0 && (u.exclusive || u.shared) {
		return 0
	}
	return max(0, u.permits-u.taken)
}
