package keylock

import "slices"

// A forecast plays some lines forward, on the view that any hold whose job waits in
// none of them will be released. The waiters left over can never be granted. Finding
// a cycle would not do: with permits, a waiter needs some of the holders to leave, not all.
type forecast[K comparable] struct {
	entries []*entry[K]
	lines   map[*entry[K]]*futureLine[K]
	waits   map[*job[K]]int          // waiting tickets of a job and of the jobs below it
	pinned  map[*job[K]][]*ticket[K] // holders that stay until the job's waits are over
	moved   []*futureLine[K]         // lines that have lost a holder
}

type futureLine[K comparable] struct {
	usage   usage
	holders []*ticket[K] // all that were ever pinned here
	waiters []*ticket[K]
}

func newForecast[K comparable](entries []*entry[K]) *forecast[K] {
	f := &forecast[K]{
		entries: entries,
		lines:   map[*entry[K]]*futureLine[K]{},
		waits:   map[*job[K]]int{},
		pinned:  map[*job[K]][]*ticket[K]{},
	}
	for _, e := range entries {
		f.lines[e] = &futureLine[K]{usage: e.usage(), waiters: slices.Collect(e.waiters.tickets.all())}
		for _, t := range f.lines[e].waiters {
			for j := t.job(); j != nil; j = j.parent {
				f.waits[j]++
			}
		}
	}
	for _, e := range entries {
		for t := range e.holders.all() {
			f.pinOrRelease(t)
		}
	}
	for ; len(f.moved) > 0; f.moved = f.moved[1:] {
		for l := f.moved[0]; len(l.waiters) > 0 && l.usage.fits(&l.waiters[0].Request); {
			f.grantFirst(l)
		}
	}
	return f
}

func (f *forecast[K]) isStuck(t *ticket[K]) bool {
	l := f.lines[t.entry]
	return l != nil && slices.Contains(l.waiters, t)
}

func (f *forecast[K]) grantFirst(l *futureLine[K]) {
	t := l.waiters[0]
	l.waiters, l.usage = l.waiters[1:], l.usage.with(&t.Request)
	f.pinOrRelease(t)
	for j := t.job(); j != nil; j = j.parent {
		if f.waits[j]--; f.waits[j] == 0 {
			for _, holder := range f.pinned[j] {
				f.pinOrRelease(holder)
			}
		}
	}
}

func (f *forecast[K]) pinOrRelease(holder *ticket[K]) {
	l, j := f.lines[holder.entry], holder.job()
	if f.waits[j] > 0 {
		f.pinned[j] = append(f.pinned[j], holder)
		l.holders = append(l.holders, holder)
		return
	}
	l.usage = l.usage.without(&holder.Request)
	f.moved = append(f.moved, l)
}
