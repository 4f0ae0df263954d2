package keylock

// How tickets and calls are reused, so that a request allocates nothing. Each is
// recycled by whoever has it last, its sender or its owner.

// A request with more keys than this leaves nothing behind for reuse.
const maxPooledKeys = 64

// A pooled ticket is reused only with the owner that it was made for, which lets that
// owner read its id whenever a stale Hold is released.
func newTicket[K comparable](o *owner[K]) *ticket[K] {
	if t, ok := o.tickets.Get().(*ticket[K]); ok {
		return t
	}
	return &ticket[K]{owner: o}
}

// recycle is for a pooled ticket that is in no line.
func recycle[K comparable](t *ticket[K]) {
	t.forget()
	t.call, t.task = nil, nil
	t.owner.tickets.Put(t)
}

// clear recycles r's tickets, which are in no line.
func (r *request[K]) clear() {
	for _, t := range r.tickets {
		if t == &r.own {
			t.forget()
		} else {
			recycle(t)
		}
	}
	r.letGo()
}

// letGo empties r of tickets that live on without it.
func (r *request[K]) letGo() {
	if len(r.tickets) > maxPooledKeys {
		r.tickets = nil
	} else if len(r.tickets) > 1 {
		clear(r.tickets)
	}
	r.tickets = r.tickets[:0]
}

// forget drops what a ticket that is in no line would keep alive.
func (t *ticket[K]) forget() {
	var noKey K
	t.key, t.keyIsCopy, t.Label, t.notes = noKey, false, "", nil
}

// discard recycles a call with its tickets, which are in no line.
func (k *call[K]) discard() {
	k.clear()
	k.recycle()
}

func (c *Coordinator[K]) newCall() *call[K] {
	if k, ok := c.calls.Get().(*call[K]); ok {
		return k
	}
	c.start() // any call in the pool has seen to this
	k := &call[K]{c: c, answers: make(chan verdict, 2)}
	k.own.call = k
	return k
}

func (k *call[K]) recycle() {
	if cap(k.answers) <= 2*maxPooledKeys {
		k.refused = false
		k.c.calls.Put(k)
	}
}

// recycleWithOwn is discard for a Do that has been released. It runs on the owner.
func (k *call[K]) recycleWithOwn() {
	k.own.forget()
	k.tickets = k.tickets[:0]
	k.c.calls.Put(k)
}
