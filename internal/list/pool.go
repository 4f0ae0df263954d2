package list

import "sync"

// A Pool is a typed sync.Pool.
type Pool[T any] struct{ items sync.Pool }

// Get returns an item that was put, or a zero one.
func (p *Pool[T]) Get() *T {
	if item, ok := p.items.Get().(*T); ok {
		return item
	}
	return new(T)
}

// Put keeps item for a later Get.
func (p *Pool[T]) Put(item *T) { p.items.Put(item) }
