package keylock

// A Hold is a granted key, or several. It may be copied and passed to other
// goroutines. The zero Hold holds nothing.
type Hold struct {
	of releaser
	id uint64
}

type releaser interface{ release(id uint64) }

// Release gives the key back. It works from any goroutine, does not wait for the
// owner's answer, and never runs the next holder's work. Any call made after it
// returns sees the key as released.
//
// Calling it again, on a copy or on the zero Hold does nothing: it can never free
// someone else's hold or add a permit.
func (h Hold) Release() {
	if h.of != nil {
		h.of.release(h.id)
	}
}

// Unlock is for interfaces of the form Lock(key) and Unlock(key), which have
// nowhere to keep a [Hold]. It releases the oldest hold of key that
// [Coordinator.Lock] or [Coordinator.TryLock] has already returned, makes that
// Hold inert, and reports false if there is none. Unlike [Hold.Release] it cannot
// tell whose hold that is.
func (c *Coordinator[K]) Unlock(key K) bool {
	key, err := c.cfg.canonical(key)
	if err != nil {
		return false
	}
	call := c.ownerOf(key).newCall()
	defer call.recycle()
	call.key = key
	call.owner.mailbox.Send(message[K]{op: opUnlock, call: call})
	return <-call.answers == done
}

func (o *owner[K]) unlock(key K) verdict {
	if e := o.keys.find(key); e != nil {
		for t := range e.holders.all() {
			if t.unlockable.Load() {
				o.release(t)
				return done
			}
		}
	}
	return notHeld
}

// A place names one use of a ticket. It goes stale when the ticket is recycled,
// which is what makes a repeated release harmless.
type place[K comparable] struct {
	ticket *ticket[K]
	id     uint64
}

// isCurrent may be called only by the owner.
func (p place[K]) isCurrent() bool { return p.ticket != nil && p.ticket.id == p.id }

func (p place[K]) release() {
	p.ticket.owner.mailbox.Send(message[K]{op: opRelease, place: p})
}

func (p place[K]) public() Hold { return Hold{p.ticket, p.id} }

func (t *ticket[K]) release(id uint64) { place[K]{t, id}.release() }
