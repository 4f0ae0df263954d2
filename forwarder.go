package keylock

import "github.com/keylock/keylock/internal/mailbox"

// A forwarder sends the tickets of requests for several keys to their owners, one
// list after another. That gives any two lists the same order at every owner. It
// holds no state, and like an owner it runs only while it has work.
type forwarder[K comparable] struct {
	mailbox mailbox.Mailbox[parcel[K]]
}

type parcel[K comparable] struct {
	op      op
	tickets []*ticket[K]
	tell    *call[K] // if not nil, is answered once they are sent
}

func newForwarder[K comparable]() *forwarder[K] {
	f := new(forwarder[K])
	f.mailbox.Init(mailboxSize, f.run)
	return f
}

func (f *forwarder[K]) run() {
	for {
		p := f.mailbox.Receive()
		sendEach(p.op, p.tickets)
		if p.tell != nil {
			p.tell.answers <- done
		}
		if f.mailbox.Settle(1) {
			return
		}
	}
}
