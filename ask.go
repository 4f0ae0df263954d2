package keylock

// How a caller puts a question to an owner.

// exchange sends o a message that gets one answer, and returns that.
func (c *Coordinator[K]) exchange(o *owner[K], op op, t *ticket[K], visit func(*shard[K])) verdict {
	k := c.newCall()
	k.visit = visit
	o.mailbox.Send(message[K]{op: op, ticket: t, call: k})
	answer := <-k.answers
	k.visit = nil
	k.recycle()
	return answer
}

// ask runs visit on o's goroutine and waits for it. It is for this package's code
// only: user code must never run on an owner.
func (c *Coordinator[K]) ask(o *owner[K], visit func(*shard[K])) { c.exchange(o, opVisit, nil, visit) }

// askAll asks one owner after another.
func (c *Coordinator[K]) askAll(visit func(*shard[K])) {
	c.start()
	for _, o := range c.owners {
		c.ask(o, visit)
	}
}
