package keylock

import (
	"strings"
	"time"

	"github.com/keylock/keylock/internal/keycheck"
)

// An entry is the state of one key.
type entry[K comparable] struct {
	line[K]
	key   K
	link  link[entry[K]] // in table.inUse or table.idle
	since time.Duration  // when it last came into use
	order uint32         // the same as a count, for ties
	large bool           // key has too much text to be kept idle
}

// A table holds a shard's entries: those in use, and the idle ones of idle.go.
type table[K comparable] struct {
	entries map[K]*entry[K]
	peak    int            // the most that this map has held
	inUse   list[entry[K]] // longest in use first
	uses    uint32
	hot     *entry[K] // tried before the map, while one key is asked for again and again

	idle    list[entry[K]] // least recently used first
	maxIdle int
	evicted uint64
	spare   *entry[K]      // the last evicted, which a stream of new keys takes straight back
	spares  pool[entry[K]] // the others
}

func (t *table[K]) init(maxIdle int) {
	t.entries, t.maxIdle = map[K]*entry[K]{}, maxIdle
}

// find returns key's entry if the key is in use.
func (t *table[K]) find(key K) *entry[K] {
	if e := t.entries[key]; e != nil && e.holders.len > 0 {
		return e
	}
	return nil
}

// use returns key's entry and counts it as in use. If it has no holder, the
// caller must give it one.
func (t *table[K]) use(key K, isCopy bool, now time.Duration) *entry[K] {
	e := t.hot
	if e == nil || e.key != key {
		if e, t.hot = t.entries[key], nil; e != nil && e.order == t.uses {
			t.hot = e
		}
	}
	switch {
	case e == nil:
		e = t.add(key, isCopy)
	case e.holders.len > 0:
		return e
	default:
		t.idle.remove(&e.link)
	}
	t.uses++
	e.since, e.order = now, t.uses
	t.inUse.push(&e.link, e)
	return e
}

func (t *table[K]) add(key K, isCopy bool) *entry[K] {
	e := t.spare
	if t.spare = nil; e == nil {
		e = t.spares.get()
	}
	if e.key = key; !isCopy {
		keycheck.CopyText(&e.key, strings.Clone)
	}
	e.large = textSize(&e.key) > maxIdleText
	t.entries[e.key] = e
	t.peak = max(t.peak, len(t.entries))
	return e
}
