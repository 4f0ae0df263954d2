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
// tell whose hold that is. If holds differ in mode or weight, use [Coordinator.UnlockAs].
func (c *Coordinator[K]) Unlock(key K) bool { return c.unlock(key, Request{}) }

// UnlockAs is [Coordinator.Unlock] for the oldest hold with the mode and weight that
// opts give (one permit by default), and with their label if they give one. So a stray
// read unlock cannot free a writer. Other options are ignored, and options that
// conflict match no hold.
func (c *Coordinator[K]) UnlockAs(key K, opts ...Option) bool {
	like, err := NewRequest(opts...)
	return err == nil && c.unlock(key, like)
}

func (c *Coordinator[K]) unlock(key K, like Request) bool {
	key, err := c.cfg.canonical(key)
	if err != nil {
		return false
	}
	k := c.newCall()
	k.own.key, k.own.Request = key, like
	return k.exchange(c.ownerOf(key), opUnlock) == done
}

func holdOf[K comparable](tickets []*ticket[K]) Hold {
	if len(tickets) == 1 {
		return Hold{tickets[0], tickets[0].id}
	}
	all := make(stubs[K], len(tickets))
	for i, t := range tickets {
		all[i] = t.stub()
	}
	return Hold{of: &all}
}

func (t *ticket[K]) release(id uint64) {
	t.owner.mailbox.Send(message[K]{opRelease + op(id), t})
}

type stubs[K comparable] []stub[K]

func (all *stubs[K]) release(uint64) {
	for _, s := range *all {
		s.ticket.release(s.id)
	}
}
