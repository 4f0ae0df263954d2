package keylock

// An outbox holds an owner's verdicts for tasks until their groups take them. They
// go in batches, and in order.
type outbox[K comparable] struct {
	batches list[batch[K]]
}

// A batch is consecutive verdicts for one group.
type batch[K comparable] struct {
	group   *Group[K]
	reports []report[K]
	link    link[batch[K]]
}

type report[K comparable] struct {
	task    *task[K]
	verdict verdict
}

func (b *outbox[K]) isEmpty() bool { return b.batches.len == 0 }

func (b *outbox[K]) add(t *task[K], v verdict) {
	last := b.batches.last()
	if last == nil || last.group != t.group {
		last = t.group.batches.get()
		last.group = t.group
		b.batches.push(&last.link, last)
	}
	last.reports = append(last.reports, report[K]{t, v})
}

// flush hands the batches over. An owner must not block on a group, so it stops early
// if a message comes first, and then returns that message.
func (b *outbox[K]) flush(mailbox <-chan message[K]) (m message[K], interrupted bool) {
	for first := b.batches.first(); first != nil; first = b.batches.first() {
		b.batches.remove(&first.link) // before the send, after which it is the group's
		inbox, e := first.group.inbox, event[K]{kind: reported, batch: first}
		select {
		case inbox <- e:
			continue
		default: // much cheaper than the select below
		}
		select {
		case inbox <- e:
		case m = <-mailbox:
			b.batches.pushFront(&first.link, first)
			return m, true
		}
	}
	return m, false
}
