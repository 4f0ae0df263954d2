package keylock

import "sync/atomic"

// A mailbox is a channel whose reader runs only while there is work.
//
// A sender counts its message before sending it, and starts the reader if the
// count was zero. The reader subtracts what it has served only when it wants to
// stop, and stops only if that leaves zero. So there is never a second reader,
// and a message is never left without one.
type mailbox[M any] struct {
	messages chan M
	count    atomic.Int64
	reader   func() // kept as a func value, so that starting it allocates nothing
}

func (b *mailbox[M]) init(size int, reader func()) {
	b.messages, b.reader = make(chan M, size), reader
}

func (b *mailbox[M]) send(m M) {
	if b.count.Add(1) == 1 {
		go b.reader()
	}
	b.messages <- m
}

// settle subtracts the messages served since the last settle. If it reports true
// the reader must return and touch nothing more, since the next may be running.
// Otherwise a message is queued or on its way.
func (b *mailbox[M]) settle(served int) (stop bool) {
	return b.count.Add(-int64(served)) == 0
}
