package main

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"

	"github.com/keylock/keylock"
)

func scaleTable(etcd *store, million int) *table {
	grows := func(name string, large, small int, cost func(n int, d time.Duration) float64) *row {
		at := func(name string, n int) *cell {
			return &cell{name: name, run: func(d time.Duration) sample { return sample{value: cost(n, d)} }}
		}
		return &row{name: name, cells: []*cell{at("larger", large), at("smaller", small)}}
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
			grows("Join and leave with a timeout, at a million waiters and 100,000", million, million/10, joinAndLeave(scatteredTimeout)),
			grows("Join and leave with one of 1,000 priorities, likewise", million, million/10, joinAndLeave(scatteredPriority)),
			grows("A task of a group, at a million queued and 100,000", million, million/10, func(n int, _ time.Duration) float64 {
				_, each := queueAndRun(n, numbered(1000)())
				return each
			}),
			grows("A task that retries, among 100,000 and 10,000", million/10, million/100, retryAmong),
			grows("Unlock behind 30,000 other holders and 3,000", million*3/100, million*3/1000, unlockBehind),
			grows("DetectDeadlocks: a nested wait, among 5,000 and 500", million/200, million/2000, nestedWait),
			grows("DoAll per key, at 100,000 keys and 10,000", million/10, million/100, doAllPerKey),
			grows("etcdlock's Do, among 10,000 records and 100", million/100, million/10_000, etcd.amongRecords),
			grows("etcdlock's Snapshot(50), at 100,000 held keys and 10,000", million/10, million/100, etcd.snapshotAmong),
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

func scatteredTimeout(scatter func(int) int) keylock.Option {
	return keylock.Timeout(time.Hour + time.Duration(scatter(1e6))*time.Second)
}

func scatteredPriority(scatter func(int) int) keylock.Option { return keylock.Priority(scatter(1000)) }

// joinAndLeave scatters places and options, so that it works all over the line and the tree.
func joinAndLeave(option func(scatter func(int) int) keylock.Option) func(int, time.Duration) float64 {
	return func(waiters int, d time.Duration) float64 {
		c := new(coordinator)
		defer keylock.Must(c.TryLock("key")).Release()
		defer c.Close()
		scatter := rand.New(rand.NewPCG(1, 1)).IntN
		join := func() keylock.Ticket { return keylock.Must(c.Reserve("key", option(scatter))) }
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
}

func unlockBehind(holders int, d time.Duration) float64 {
	c, ctx := new(coordinator), context.Background()
	for range holders {
		defer keylock.Must(c.LockAll(ctx, []string{"key"}, keylock.Shared())).Release()
	}
	return timePerCall(d, func() {
		keylock.Must(c.Lock(ctx, "key", keylock.Shared()))
		c.Unlock("key")
	})
}

// nestedWait times a wait that joins and leaves a line of n callbacks, each holding a key of its own.
func nestedWait(n int, d time.Duration) float64 {
	c, ctx := keylock.Must(keylock.New(config{DetectDeadlocks: true})), context.Background()
	var wg sync.WaitGroup
	defer wg.Wait()
	defer keylock.Must(c.TryLock("held")).Release()
	for _, key := range numbered(n)() {
		wg.Go(func() { check(c.Do(ctx, key, func(ctx context.Context) error { return c.Do(ctx, "held", nothing) })) })
	}
	for c.Stats().Waiters < n {
		runtime.Gosched()
	}
	var each float64
	check(c.Do(ctx, "mine", func(ctx context.Context) error {
		each = timePerCall(d, func() { _ = c.Do(ctx, "held", nothing, keylock.Timeout(1)) })
		return nil
	}))
	return each
}

func doAllPerKey(n int, d time.Duration) float64 {
	c, keys := new(coordinator), numbered(n)()
	return timePerCall(d, func() { check(c.DoAll(context.Background(), keys, nothing)) }) / float64(n)
}

func nothing(context.Context) error { return nil }
