package main

import (
	"context"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/internal/liveheap"
)

func scaleTable(etcd *store, million int) *table {
	grows := func(name string, large, small int, cost func(n int, d time.Duration) float64) *row {
		at := func(name string, n int) *cell {
			return &cell{name: name, run: func(d time.Duration) sample { return sample{value: cost(n, d)} }}
		}
		return &row{name: name, cells: []*cell{at("larger", large), at("smaller", small)}, against: "smaller", atMost: 3}
	}
	looking := func(look func(*coordinator)) func(int, time.Duration) float64 {
		return func(n int, d time.Duration) float64 {
			c := new(coordinator)
			defer keylock.Must(c.LockAll(context.Background(), numbered(n)())).Release()
			return timePerCall(d, func() { look(c) })
		}
	}
	return &table{
		name: "Scale",
		note: "Time per call at two sizes. In brackets is the larger's time over the smaller's.",
		rows: []*row{
			grows("Count, at a million held keys and 10,000", million, million/100, looking(func(c *coordinator) { c.Count() })),
			grows("Stats, likewise", million, million/100, looking(func(c *coordinator) { c.Stats() })),
			grows("Snapshot(100), likewise", million, million/100, looking(func(c *coordinator) { c.Snapshot(100) })),
			grows("Join and leave with a timeout, at a million waiters and 100,000", million, million/10, joinAndLeave),
			grows("DoAll per key, at 100,000 keys and 10,000", million/10, million/100, doAllPerKey),
			grows("etcdlock's Do, among 10,000 records and 100", million/100, million/10_000, etcd.amongRecords),
		},
	}
}

func timePerCall(d time.Duration, call func()) float64 {
	runtime.GC() // so that the set-up's garbage is not charged to the call
	calls, began := 0, time.Now()
	for ; calls == 0 || time.Since(began) < d; calls++ {
		call()
	}
	return float64(time.Since(began)) / float64(calls)
}

// joinAndLeave scatters places and deadlines, so that it works all over the line and the tree.
func joinAndLeave(waiters int, d time.Duration) float64 {
	c := new(coordinator)
	defer keylock.Must(c.TryLock("key")).Release()
	defer c.Close()
	scatter := rand.New(rand.NewPCG(1, 1)).IntN
	join := func() keylock.Ticket {
		return keylock.Must(c.Reserve("key", keylock.Timeout(time.Hour+time.Duration(scatter(1e6))*time.Second)))
	}
	tickets := make([]keylock.Ticket, waiters)
	for i := range tickets {
		tickets[i] = join()
	}
	return timePerCall(d, func() {
		i := scatter(waiters)
		tickets[i].Cancel()
		tickets[i] = join()
	})
}

func doAllPerKey(n int, d time.Duration) float64 {
	c, keys := new(coordinator), numbered(n)()
	return timePerCall(d, func() { check(c.DoAll(context.Background(), keys, nothing)) }) / float64(n)
}

func nothing(context.Context) error { return nil }

func memoryTable(million int) *table {
	heap := func(name string, measure func() float64) *row {
		run := func(time.Duration) sample { return sample{value: measure(), bytes: true} }
		return &row{name: name, cells: []*cell{{name: "Live heap", run: run}}}
	}
	return &table{
		name: "Memory",
		note: "After two garbage collections, with the default Config.",
		rows: []*row{
			heap("Per key, with a million held (target: at most 400 B)", func() float64 { held, _ := holdAndRelease(million); return held }),
			heap("Left once they are released (target: under 2 MiB)", func() float64 { _, left := holdAndRelease(million); return left }),
			heap("A coordinator that was never used (target: under 1 KiB)", func() float64 { return perCoordinator(nil) }),
			heap("One that was used for one key", func() float64 { return perCoordinator(numbered(1)()) }),
			heap("One whose idle cache is full", func() float64 { return perCoordinator(numbered(1000)()) }),
		},
	}
}

// holdAndRelease returns the bytes per held key, the caller's Hold included, and the bytes left afterwards.
func holdAndRelease(n int) (perKey, left float64) {
	keys := numbered(n)()
	before := liveheap.Bytes()
	c := new(coordinator)
	holds := make([]keylock.Hold, n)
	for i, key := range keys {
		holds[i] = keylock.Must(c.TryLock(key))
	}
	perKey = float64(liveheap.Bytes()-before) / float64(n)
	for _, hold := range holds {
		hold.Release()
	}
	c.Count() // so that the owners have served every release
	left = float64(liveheap.Bytes() - before)
	runtime.KeepAlive(c)
	runtime.KeepAlive(keys)
	return perKey, left
}

func perCoordinator(keys []string) float64 {
	all := make([]*coordinator, 100)
	before := liveheap.Bytes()
	for i := range all {
		all[i] = keylock.Must(keylock.New(config{}))
		for _, key := range keys {
			check(all[i].Do(context.Background(), key, nothing))
		}
	}
	after := liveheap.Bytes()
	runtime.KeepAlive(all)
	runtime.KeepAlive(keys)
	return float64(after-before) / float64(len(all))
}
