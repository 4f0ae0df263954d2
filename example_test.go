package keylock_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keylock/keylock"
)

// Four tasks on two keys. Tasks with the same key take turns, so each balance
// needs no other protection; tasks with different keys run side by side.
func Example() {
	var locks keylock.Coordinator[string]
	balances := map[string]*int{"checking": new(int), "savings": new(int)}

	var wg sync.WaitGroup
	for _, account := range []string{"checking", "savings", "checking", "savings"} {
		wg.Go(func() {
			err := locks.Do(context.Background(), account, func(context.Context) error {
				*balances[account] += 10
				return nil
			})
			if err != nil {
				fmt.Println(err)
			}
		})
	}
	wg.Wait()
	fmt.Println(*balances["checking"], *balances["savings"])
	// Output: 20 20
}

func ExampleDefault() {
	err := keylock.Default().Do(context.Background(), "billing/invoice/7", func(context.Context) error {
		fmt.Println("in use:", keylock.Default().IsInUse("billing/invoice/7"))
		return nil
	})
	fmt.Println("in use:", keylock.Default().IsInUse("billing/invoice/7"), err)
	// Output:
	// in use: true
	// in use: false <nil>
}

// Equal keys on two coordinators have nothing to do with each other.
func ExampleCoordinator_independent() {
	var users, orders keylock.Coordinator[int]
	err := users.Do(context.Background(), 42, func(ctx context.Context) error {
		return orders.Do(ctx, 42, func(context.Context) error {
			fmt.Println("holding user 42 and order 42")
			return nil
		})
	})
	fmt.Println(err)
	// Output:
	// holding user 42 and order 42
	// <nil>
}

func ExampleCoordinator_structKey() {
	type volume struct {
		Zone string
		ID   int
	}
	var locks keylock.Coordinator[volume]
	hold, err := locks.Lock(context.Background(), volume{"east", 1})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer hold.Release()
	fmt.Println(locks.IsInUse(volume{"east", 1}), locks.IsInUse(volume{"west", 1}))
	// Output: true false
}

func ExampleConfig_caseInsensitive() {
	hosts := keylock.Must(keylock.New(keylock.Config[string]{Normalize: strings.ToLower}))
	hold := keylock.Must(hosts.TryLock("Example.COM"))
	defer hold.Release()
	fmt.Println(hosts.IsInUse("example.com"))
	// Output: true
}

// Skip work that someone else is already doing.
func ExampleCoordinator_TryLock() {
	var locks keylock.Coordinator[string]
	compact := func(table string) {
		hold, err := locks.TryLock(table)
		if errors.Is(err, keylock.ErrBusy) {
			fmt.Println("skipped", table)
			return
		} else if err != nil {
			fmt.Println(err)
			return
		}
		defer hold.Release()
		fmt.Println("compacted", table)
	}

	busy := keylock.Must(locks.TryLock("orders"))
	defer busy.Release()
	compact("orders")
	compact("users")
	// Output:
	// skipped orders
	// compacted users
}

func ExampleTimeout() {
	var locks keylock.Coordinator[string]
	slow := keylock.Must(locks.TryLock("report"))
	defer slow.Release()

	err := locks.Do(context.Background(), "report", func(context.Context) error {
		fmt.Println("never runs")
		return nil
	}, keylock.Timeout(10*time.Millisecond))
	fmt.Println(errors.Is(err, keylock.ErrTimeout))
	// Output: true
}

// Fifty tasks for one host, five at a time.
func ExampleConfig_throttle() {
	hosts := keylock.Must(keylock.New(keylock.Config[string]{Permits: 5}))
	started, finish := make(chan int, 50), make(chan struct{})
	var running atomic.Int32

	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			_ = hosts.Do(context.Background(), "example.com", func(context.Context) error {
				started <- int(running.Add(1))
				<-finish // stands for slow work
				running.Add(-1)
				return nil
			})
		})
	}
	peak := 0
	for i := range 50 {
		if peak = max(peak, <-started); i == 4 {
			close(finish)
		}
	}
	wg.Wait()
	fmt.Println("peak:", peak)
	// Output: peak: 5
}

// Ten callers miss a cache together, and one of them loads the value.
func Example_loadOnce() {
	var (
		locks  keylock.Coordinator[string]
		cached atomic.Pointer[string]
		loads  atomic.Int32
	)
	get := func(ctx context.Context) (string, error) {
		if value := cached.Load(); value != nil {
			return *value, nil
		}
		hold, err := locks.Lock(ctx, "settings")
		if err != nil {
			return "", err
		}
		defer hold.Release()
		if cached.Load() == nil { // someone ahead in line may have loaded it
			loads.Add(1)
			value := "from the database"
			cached.Store(&value)
		}
		return *cached.Load(), nil
	}

	var wg sync.WaitGroup
	for range 10 {
		wg.Go(func() {
			if _, err := get(context.Background()); err != nil {
				fmt.Println(err)
			}
		})
	}
	wg.Wait()
	fmt.Println("loads:", loads.Load())
	// Output: loads: 1
}

// Transfers in opposite directions cannot deadlock.
func ExampleCoordinator_DoAll() {
	var locks keylock.Coordinator[string]
	checking, savings := 100, 100
	balances := map[string]*int{"checking": &checking, "savings": &savings}
	transfer := func(from, to string, amount int) {
		err := locks.DoAll(context.Background(), []string{from, to}, func(context.Context) error {
			*balances[from] -= amount
			*balances[to] += amount
			return nil
		})
		if err != nil {
			fmt.Println(err)
		}
	}

	var wg sync.WaitGroup
	wg.Go(func() { transfer("checking", "savings", 30) })
	wg.Go(func() { transfer("savings", "checking", 5) })
	wg.Wait()
	fmt.Println(checking, savings)
	// Output: 75 125
}

// Readers run together, and a waiting writer keeps later readers out.
func ExampleShared() {
	var locks keylock.Coordinator[string]
	first := keylock.Must(locks.TryLock("doc", keylock.Shared()))
	second := keylock.Must(locks.TryLock("doc", keylock.Shared()))
	fmt.Println("readers:", locks.Inspect("doc").NumHolders)

	writer := keylock.Must(locks.Reserve("doc", keylock.Exclusive()))
	_, err := locks.TryLock("doc", keylock.Shared())
	fmt.Println("third reader:", err)

	first.Release()
	second.Release()
	_ = writer.Do(context.Background(), func(context.Context) error {
		fmt.Println("writing")
		return nil
	})
	// Output:
	// readers: 2
	// third reader: keylock: key is busy
	// writing
}

// A tenant's limit changes while its work runs.
func ExampleConfig_limitsPerTenant() {
	var plans atomic.Pointer[map[string]int]
	plans.Store(&map[string]int{"acme": 1})
	tenants := keylock.Must(keylock.New(keylock.Config[string]{
		PermitsFor: func(tenant string) int { return max(1, (*plans.Load())[tenant]) },
	}))

	first := keylock.Must(tenants.TryLock("acme"))
	defer first.Release()
	_, err := tenants.TryLock("acme")
	fmt.Println("before the upgrade:", err)

	plans.Store(&map[string]int{"acme": 3})
	second, err := tenants.TryLock("acme", keylock.Weight(2))
	defer second.Release()
	fmt.Println("after the upgrade:", err)
	// Output:
	// before the upgrade: keylock: key is busy
	// after the upgrade: <nil>
}

// A stream is consumed in parallel but in order per key, with at most three
// events in flight.
func ExampleCoordinator_Reserve() {
	type event struct{ order, status string }
	stream := []event{{"A", "placed"}, {"B", "placed"}, {"A", "paid"}, {"B", "cancelled"}, {"A", "shipped"}}
	history := map[string]*[]string{"A": {}, "B": {}}

	ctx := context.Background()
	var orders keylock.Coordinator[string]
	inFlight := keylock.Must(keylock.New(keylock.Config[struct{}]{Permits: 3}))
	var wg sync.WaitGroup
	for _, e := range stream {
		// The slot comes first, so that every ticket has a goroutine to use it.
		slot, err := inFlight.Lock(ctx, struct{}{})
		if err != nil {
			break
		}
		ticket, err := orders.Reserve(e.order)
		if err != nil {
			slot.Release()
			break
		}
		wg.Go(func() {
			defer slot.Release()
			_ = ticket.Do(ctx, func(context.Context) error {
				*history[e.order] = append(*history[e.order], e.status)
				return nil
			})
		})
	}
	wg.Wait()
	fmt.Println(*history["A"], *history["B"])
	// Output: [placed paid shipped] [placed cancelled]
}

// Work that is already in line finishes; new work is refused.
func ExampleCoordinator_Shutdown() {
	var locks keylock.Coordinator[string]
	ticket := keylock.Must(locks.Reserve("journal"))
	go func() {
		_ = ticket.Do(context.Background(), func(context.Context) error {
			fmt.Println("flushed")
			return nil
		})
	}()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	fmt.Println("shutdown:", locks.Shutdown(ctx))
	_, err := locks.TryLock("journal")
	fmt.Println(err)
	// Output:
	// flushed
	// shutdown: <nil>
	// keylock: coordinator is closed
}

func ExampleConfig_detectDeadlocks() {
	locks := keylock.Must(keylock.New(keylock.Config[string]{DetectDeadlocks: true}))
	err := locks.Do(context.Background(), "orders", func(ctx context.Context) error {
		// A backup of both tables gets "stock" and waits for "orders" ...
		go func() {
			_ = locks.DoAll(context.Background(), []string{"stock", "orders"},
				func(context.Context) error { return nil }, keylock.Label("backup"))
		}()
		for !locks.IsInUse("stock") {
			runtime.Gosched()
		}
		// ... and then the holder of "orders" asks for "stock".
		return locks.Do(ctx, "stock", func(context.Context) error { return nil }, keylock.Label("reserve stock"))
	}, keylock.Label("checkout"))
	fmt.Println(err)
	// Output:
	// keylock: deadlock: "reserve stock" waits for key "stock", held by "backup", which waits for key "orders", held by "checkout", which cannot finish first
}

// An existing Lock(key)/Unlock(key) interface needs no map of holds.
func ExampleCoordinator_Unlock() {
	var locks keylock.Coordinator[string]
	if _, err := locks.Lock(context.Background(), "volume"); err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(locks.Unlock("volume"), locks.Unlock("volume"))
	// Output: true false
}
