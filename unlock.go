package keylock

// How a shard finds the hold that Unlock or UnlockAs means.

import "slices"

// A key with more holders than this gets an index, so that no run of unlocks is quadratic.
const maxScannedHolders = 16

// A holdKind is what an unlock asks for. The zero holdKind matches every hold, and
// one with no label matches any label.
type holdKind struct {
	weight            int
	exclusive, shared bool
	label             string
}

func kindOf(r *Request) holdKind { return holdKind{r.Weight, r.Exclusive, r.Shared, r.Label} }

// kindsOf returns the kinds that match a hold.
func kindsOf(r *Request) [3]holdKind {
	return [...]holdKind{{}, {r.Weight, r.Exclusive, r.Shared, ""}, kindOf(r)}
}

// unlock releases and returns the oldest hold of this kind that Lock or TryLock has
// returned, or returns nil.
func (s *shard[K]) unlock(key K, kind holdKind) *ticket[K] {
	e := s.keys.find(key)
	if e == nil {
		return nil
	}
	t := s.oldestUnlockable(e, kind)
	if t != nil {
		s.release(t)
	}
	return t
}

func (s *shard[K]) oldestUnlockable(e *entry[K], kind holdKind) *ticket[K] {
	if e.holders.len > maxScannedHolders {
		return s.unlockIndexOf(e).oldest(kind)
	}
	for t := range e.holders.all() {
		if kinds := kindsOf(&t.Request); t.isUnlockable() && slices.Contains(kinds[:], kind) {
			return t
		}
	}
	return nil
}

// An unlockIndex lists a key's holds by kind, oldest first. Only an unlock brings it
// up to date, so grants and releases pay nothing for it.
type unlockIndex[K comparable] struct {
	seen   map[stub[K]]struct{} // every holder that it has met, of whatever method
	byKind map[holdKind][]stub[K]
}

func (s *shard[K]) unlockIndexOf(e *entry[K]) *unlockIndex[K] {
	x := s.unlockIndexes[e]
	if x == nil || len(x.seen) > 2*e.holders.len { // mostly stale
		if s.unlockIndexes == nil {
			s.unlockIndexes = map[*entry[K]]*unlockIndex[K]{}
		}
		x = &unlockIndex[K]{map[stub[K]]struct{}{}, map[holdKind][]stub[K]{}}
		s.unlockIndexes[e] = x
	}
	var newer []*ticket[K]
	for t := e.holders.last(); t != nil; t = e.holders.before(&t.link) {
		if _, ok := x.seen[t.stub()]; ok {
			break
		}
		newer = append(newer, t)
	}
	for _, t := range slices.Backward(newer) {
		x.seen[t.stub()] = struct{}{}
		if kinds := kindsOf(&t.Request); t.by&unlockByKey != 0 {
			for _, kind := range slices.Compact(kinds[:]) {
				x.byKind[kind] = append(x.byKind[kind], t.stub())
			}
		}
	}
	return x
}

func (x *unlockIndex[K]) oldest(kind holdKind) *ticket[K] {
	stubs := x.byKind[kind]
	for len(stubs) > 0 && !stubs[0].isCurrent() {
		stubs = stubs[1:]
		x.byKind[kind] = stubs
	}
	for _, s := range stubs { // it passes only holds whose Lock is about to return
		if s.isCurrent() && s.ticket.isUnlockable() {
			return s.ticket
		}
	}
	return nil
}
