package keylock

// How a table keeps the entries of idle keys for reuse, and evicts them.

import "maps"

const (
	maxIdleText = 1 << 10 // bytes of a key
	minShrink   = 256     // a map that has never held more entries is not worth shrinking
)

// retire makes e, which has lost its last holder, the most recently used idle entry.
func (t *table[K]) retire(e *entry[K]) {
	t.inUse.remove(&e.link)
	t.idle.push(&e.link, e)
	if e.large {
		t.evict(e)
	} else if t.idle.len > t.maxIdle {
		t.evict(t.idle.first())
	}
}

func (t *table[K]) keepNoIdle() {
	for t.maxIdle = 0; t.idle.len > 0; {
		t.evict(t.idle.first())
	}
}

func (t *table[K]) evict(e *entry[K]) {
	t.idle.remove(&e.link)
	delete(t.entries, e.key)
	var noKey K
	if t.spare != nil {
		t.spares.put(t.spare)
	}
	e.key, t.spare, t.hot = noKey, e, nil
	t.evicted++

	// A map never gives memory back, and maps.Clone keeps its size.
	if t.peak > minShrink && len(t.entries) < t.peak/4 {
		smaller := make(map[K]*entry[K], len(t.entries))
		maps.Copy(smaller, t.entries)
		t.entries, t.peak = smaller, len(smaller)
	}
}
