package shard

import "slices"

// A forecast plays some lines forward, on the view that any hold whose job waits in
// none of them will be released. The waiters left over can never be granted. Finding
// a cycle would not do: with permits, a waiter needs some of the holders to leave, not all.
type forecast[K comparable, S any] struct {
	entries []*Entry[K, S]
	lines   map[*Entry[K, S]]*futureLine[K, S]
	waits   map[*Job[K, S]]int            // waiting places of a job and of the jobs below it
	pinned  map[*Job[K, S]][]*Place[K, S] // holders that stay until the job's waits are over
	moved   []*futureLine[K, S]           // lines that have lost a holder
}

type futureLine[K comparable, S any] struct {
	usage   usage
	holders []*Place[K, S] // all that were ever pinned here
	waiters []*Place[K, S]
}

func newForecast[K comparable, S any](entries []*Entry[K, S]) *forecast[K, S] {
	f := &forecast[K, S]{
		entries: entries,
		lines:   map[*Entry[K, S]]*futureLine[K, S]{},
		waits:   map[*Job[K, S]]int{},
		pinned:  map[*Job[K, S]][]*Place[K, S]{},
	}
	for _, e := range entries {
		f.lines[e] = &futureLine[K, S]{usage: e.usage(), waiters: slices.Collect(e.waiters.places.All())}
		for _, p := range f.lines[e].waiters {
			for j := p.Job(); j != nil; j = j.parent {
				f.waits[j]++
			}
		}
	}
	for _, e := range entries {
		for p := range e.holders.All() {
			f.pinOrRelease(p)
		}
	}
	for ; len(f.moved) > 0; f.moved = f.moved[1:] {
		for l := f.moved[0]; len(l.waiters) > 0 && l.usage.fits(&l.waiters[0].Terms); {
			f.grantFirst(l)
		}
	}
	return f
}

func (f *forecast[K, S]) isStuck(p *Place[K, S]) bool {
	l := f.lines[p.entry]
	return l != nil && slices.Contains(l.waiters, p)
}

func (f *forecast[K, S]) grantFirst(l *futureLine[K, S]) {
	p := l.waiters[0]
	l.waiters, l.usage = l.waiters[1:], l.usage.with(&p.Terms)
	f.pinOrRelease(p)
	for j := p.Job(); j != nil; j = j.parent {
		if f.waits[j]--; f.waits[j] == 0 {
			for _, holder := range f.pinned[j] {
				f.pinOrRelease(holder)
			}
		}
	}
}

func (f *forecast[K, S]) pinOrRelease(holder *Place[K, S]) {
	l, j := f.lines[holder.entry], holder.Job()
	if f.waits[j] > 0 {
		f.pinned[j] = append(f.pinned[j], holder)
		l.holders = append(l.holders, holder)
		return
	}
	l.usage = l.usage.without(&holder.Terms)
	f.moved = append(f.moved, l)
}
