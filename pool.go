package keylock

import "sync"

// A pool is a typed sync.Pool.
type pool[T any] struct{ items sync.Pool }

// get returns an item that was put, or a zero one.
func (p *pool[T]) get() *T {
	if item, ok := p.items.Get().(*T); ok {
		return item
	}
	return new(T)
}

func (p *pool[T]) put(item *T) { p.items.Put(item) }
