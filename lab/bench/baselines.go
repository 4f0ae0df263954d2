package main

// The only file in the project that may use a mutex.

import (
	"context"
	"errors"
	"sync"
)

// roundTrip is no lock, but the floor for any design with an owner goroutine.
var roundTrip = contender{"round trip", func(ctx context.Context, wg *sync.WaitGroup) op {
	there, back := make(chan struct{}), make(chan struct{})
	context.AfterFunc(ctx, func() { close(there) })
	wg.Go(func() {
		for range there {
			back <- struct{}{}
		}
	})
	return func(ctx context.Context, _ string, fn work) error {
		there <- struct{}{}
		<-back
		return fn(ctx)
	}
}}

// bareOwner is the least that an owner can do: a FIFO line for one key, and a
// caller that watches its ctx. It has no map, clock, permits, deadlines or statistics.
var bareOwner = contender{"bare owner", func(ctx context.Context, wg *sync.WaitGroup) op {
	mailbox := make(chan chan struct{}, 64) // a channel asks for the key, and nil releases it
	context.AfterFunc(ctx, func() { close(mailbox) })
	wg.Go(func() {
		var line [1024]chan struct{} // the holder, then the waiters
		var head, tail uint
		for turn := range mailbox {
			if turn == nil {
				head++
			} else {
				line[tail%1024] = turn
				tail++
			}
			if turn == nil && head < tail || turn != nil && head+1 == tail {
				line[head%1024] <- struct{}{}
			}
		}
	})
	turns := sync.Pool{New: func() any { return make(chan struct{}, 1) }}
	return func(ctx context.Context, _ string, fn work) error {
		turn := turns.Get().(chan struct{})
		mailbox <- turn
		if ended := ctx.Done(); ended == nil {
			<-turn
		} else {
			select {
			case <-turn:
			case <-ended:
				return ctx.Err()
			}
		}
		turns.Put(turn)
		defer func() { mailbox <- nil }()
		return fn(ctx)
	}
}}

var oneMutex = simple("one mutex", func() op {
	var mu sync.Mutex
	return func(ctx context.Context, _ string, fn work) error {
		mu.Lock()
		defer mu.Unlock()
		return fn(ctx)
	}
})

var oneReadLock = simple("one mutex", func() op {
	var mu sync.RWMutex
	return func(ctx context.Context, _ string, fn work) error {
		mu.RLock()
		defer mu.RUnlock()
		return fn(ctx)
	}
})

// channelMap is the keyed lock that people write by hand when they need a ctx.
func channelMap(try bool) contender {
	type slot struct {
		token chan struct{}
		users int
	}
	return simple("channel map", func() op {
		var mu sync.Mutex
		slots := map[string]*slot{}
		return func(ctx context.Context, key string, fn work) error {
			mu.Lock()
			s := slots[key]
			if s == nil {
				s = &slot{token: make(chan struct{}, 1)}
				slots[key] = s
			}
			s.users++
			mu.Unlock()
			defer func() {
				mu.Lock()
				defer mu.Unlock()
				if s.users--; s.users == 0 {
					delete(slots, key)
				}
			}()
			if err := takeToken(ctx, s.token, try); err != nil {
				return err
			}
			defer func() { <-s.token }()
			return fn(ctx)
		}
	})
}

func takeToken(ctx context.Context, token chan<- struct{}, try bool) error {
	if try {
		select {
		case token <- struct{}{}:
			return nil
		default:
			return errors.New("busy")
		}
	}
	select {
	case token <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
