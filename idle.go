package keylock

import (
	"maps"
	"strings"
	"sync"
	"time"
)

// An entry is the state of one key.
type entry[K comparable] struct {
	line[K]
	key           K
	since         time.Duration  // when it last came into use
	order         uint64         // the same as a count, for ties
	link          link[entry[K]] // in table.inUse or table.idle
	contendedLink link[entry[K]] // in owner.contended, while it has waiters
}

// A table holds an owner's entries: those in use, and an LRU of idle ones.
type table[K comparable] struct {
	entries map[K]*entry[K]
	peak    int            // the most that this map has held
	inUse   list[entry[K]] // longest in use first
	idle    list[entry[K]] // least recently used first
	maxIdle int
	spare   sync.Pool // of evicted *entry[K]
	uses    uint64
	evicted uint64
}

// A map that has never held more entries than this is not worth shrinking.
const minShrink = 256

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
func (t *table[K]) use(key K, now time.Duration) *entry[K] {
	e := t.entries[key]
	switch {
	case e == nil:
		e = t.add(key)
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

func (t *table[K]) add(key K) *entry[K] {
	e, ok := t.spare.Get().(*entry[K])
	if !ok {
		e = new(entry[K])
	}
	e.key = key
	// Web frameworks hand out strings that borrow a request buffer.
	if s, ok := any(&e.key).(*string); ok {
		*s = strings.Clone(*s)
	}
	t.entries[e.key] = e
	t.peak = max(t.peak, len(t.entries))
	return e
}

// retire makes e, which has lost its last holder, the most recently used idle entry.
func (t *table[K]) retire(e *entry[K]) {
	t.inUse.remove(&e.link)
	t.idle.push(&e.link, e)
	if t.idle.len > t.maxIdle {
		t.evict(t.idle.first())
	}
}

func (t *table[K]) evict(e *entry[K]) {
	t.idle.remove(&e.link)
	delete(t.entries, e.key)
	var noKey K
	e.key = noKey
	t.spare.Put(e)
	t.evicted++

	// A map never gives memory back, and maps.Clone keeps its size.
	if t.peak > minShrink && len(t.entries) < t.peak/4 {
		smaller := make(map[K]*entry[K], len(t.entries))
		maps.Copy(smaller, t.entries)
		t.entries, t.peak = smaller, len(smaller)
	}
}
