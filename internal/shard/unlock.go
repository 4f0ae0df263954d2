package shard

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

func kindOf(r *Terms) holdKind { return holdKind{r.Weight, r.Exclusive, r.Shared, r.Label} }

// kindsOf returns the kinds that match a hold.
func kindsOf(r *Terms) [3]holdKind {
	return [...]holdKind{{}, {r.Weight, r.Exclusive, r.Shared, ""}, kindOf(r)}
}

// Unlock releases and returns the oldest hold that Lock or TryLock has returned with the
// mode and weight of like, and its label if it has one; or returns nil. Zero Terms match any.
func (s *Shard[K, S]) Unlock(key K, like *Terms) *Place[K, S] {
	e := s.keys.find(key)
	if e == nil {
		return nil
	}
	p := s.oldestUnlockable(e, kindOf(like))
	if p != nil {
		s.Release(p)
	}
	return p
}

func (s *Shard[K, S]) oldestUnlockable(e *Entry[K, S], kind holdKind) *Place[K, S] {
	if e.holders.Len() > maxScannedHolders {
		return s.unlockIndexOf(e).oldest(kind)
	}
	for p := range e.holders.All() {
		if kinds := kindsOf(&p.Terms); p.isUnlockable() && slices.Contains(kinds[:], kind) {
			return p
		}
	}
	return nil
}

// An unlockIndex lists a key's holds by kind, oldest first. Only an unlock brings it
// up to date, so grants pay nothing for it. A release drops it once it is mostly stale.
type unlockIndex[K comparable, S any] struct {
	seen   map[stub[K, S]]struct{} // every holder that it has met, of whatever method
	byKind map[holdKind][]stub[K, S]
}

func (s *Shard[K, S]) unlockIndexOf(e *Entry[K, S]) *unlockIndex[K, S] {
	x := s.unlockIndexes[e]
	if x == nil {
		if s.unlockIndexes == nil {
			s.unlockIndexes = map[*Entry[K, S]]*unlockIndex[K, S]{}
		}
		x = &unlockIndex[K, S]{map[stub[K, S]]struct{}{}, map[holdKind][]stub[K, S]{}}
		s.unlockIndexes[e] = x
	}
	var newer []*Place[K, S]
	for p := e.holders.Last(); p != nil; p = e.holders.Before(&p.link) {
		if _, ok := x.seen[p.stub()]; ok {
			break
		}
		newer = append(newer, p)
	}
	for _, p := range slices.Backward(newer) {
		x.seen[p.stub()] = struct{}{}
		if kinds, role := kindsOf(&p.Terms), p.Role(); role == Locking || role == Locked {
			for _, kind := range slices.Compact(kinds[:]) {
				x.byKind[kind] = append(x.byKind[kind], p.stub())
			}
		}
	}
	return x
}

func (x *unlockIndex[K, S]) oldest(kind holdKind) *Place[K, S] {
	stubs := x.byKind[kind]
	for len(stubs) > 0 && !stubs[0].isCurrent() {
		stubs = stubs[1:]
		x.byKind[kind] = stubs
	}
	for _, s := range stubs { // it passes only holds whose Lock is about to return
		if s.isCurrent() && s.place.isUnlockable() {
			return s.place
		}
	}
	return nil
}
