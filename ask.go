package keylock

// How a caller puts a question to an owner.

// exchange puts a question to o, returns the answer, and recycles k.
func (k *call[K]) exchange(o *owner[K], question op) verdict {
	o.mailbox.Send(message[K]{question, &k.own})
	answer := <-k.answers
	k.visit, k.about = nil, nil
	k.own.forget()
	k.recycle()
	return answer
}

// peek returns t's verdict once its owner has served all that was sent before.
func (c *Coordinator[K]) peek(t *ticket[K]) verdict {
	k := c.newCall()
	k.about = t
	return k.exchange(t.owner, opPeek)
}

// ask runs visit on o's goroutine and waits for it. It is for this package's code
// only: user code must never run on an owner.
func (c *Coordinator[K]) ask(o *owner[K], visit func(*shard[K])) {
	k := c.newCall()
	k.visit = visit
	k.exchange(o, opVisit)
}

// askAll asks one owner after another.
func (c *Coordinator[K]) askAll(visit func(*shard[K])) {
	c.start()
	for _, o := range c.owners {
		c.ask(o, visit)
	}
}
