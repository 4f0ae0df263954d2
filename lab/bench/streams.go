package main

import (
	"context"
	"hash/maphash"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/keylock/keylock"
)

const streamWorkers, streamBacklog = 64, 4096

// A runner runs a stream of tasks in parallel, in order per key. open returns how to
// give it one, and how to wait for them all.
type runner struct {
	name string
	open func() (give func(key string, fn work), wait func())
}

var runners = []runner{groupRunner, mutexQueues, reserveRunner, hashedChannels}

var groupRunner = runner{"Group", func() (func(string, work), func()) {
	g := keylock.Must(new(coordinator).Group(context.Background(), keylock.GroupConfig{Workers: streamWorkers, Backlog: streamBacklog}))
	return func(key string, fn work) { check(g.Go(key, fn)) }, func() { check(g.Wait()) }
}}

var reserveRunner = runner{"Reserve", func() (func(string, work), func()) {
	c := new(coordinator)
	backlog, workers := make(chan struct{}, streamBacklog), make(chan struct{}, streamWorkers)
	var wg sync.WaitGroup
	return func(key string, fn work) {
		backlog <- struct{}{}
		ticket := keylock.Must(c.Reserve(key))
		wg.Go(func() {
			check(ticket.Do(context.Background(), func(ctx context.Context) error {
				workers <- struct{}{}
				defer func() { <-workers }()
				return fn(ctx)
			}))
			<-backlog
		})
	}, wg.Wait
}}

var hashedChannels = runner{"hashed channels", func() (func(string, work), func()) {
	var wg sync.WaitGroup
	seed, lanes := maphash.MakeSeed(), make([]chan work, streamWorkers)
	for i := range lanes {
		lanes[i] = make(chan work, streamBacklog/streamWorkers)
		wg.Go(func() {
			for fn := range lanes[i] {
				check(fn(context.Background()))
			}
		})
	}
	return func(key string, fn work) { lanes[maphash.String(seed, key)%streamWorkers] <- fn }, func() {
		for _, lane := range lanes {
			close(lane)
		}
		wg.Wait()
	}
}}

func groupTable(million int) *table {
	each := func(run func(runner, time.Duration) sample) []*cell {
		var cells []*cell
		for _, r := range runners {
			cells = append(cells, &cell{name: r.name, run: func(d time.Duration) sample { return run(r, d) }})
		}
		return cells
	}
	steady := func(keys func() []string, fn work) []*cell {
		return each(func(r runner, d time.Duration) sample { return r.steady(keys(), fn, d) })
	}
	busy := func(context.Context) error { spin(spinRounds()); return nil }
	return &table{
		name: "Streams",
		note: "Time per task, with 64 workers, a backlog of 4,096 and one goroutine that gives. In brackets is Group's time over that one's.",
		rows: []*row{
			{name: "An empty task, 1,000 keys", cells: steady(numbered(1000), nothing), nearest: mutexQueues.name},
			{name: "A task of 3 µs, 1,000 keys", cells: steady(numbered(1000), busy), nearest: mutexQueues.name},
			{name: "An empty task, 1 key", cells: steady(numbered(1), nothing)},
			{name: "An empty task, Go's identifiers", cells: steady(identifiers(million), nothing)},
			{name: "Skewed keys, real sleeps of 1 ms and some of 100 ms", cells: each(func(r runner, _ time.Duration) sample {
				tasks := skewed(million/20, 10)
				return sample{value: float64(r.finish(tasks)) / float64(len(tasks))}
			})},
		},
	}
}

// steady gives tasks for d, and counts the time until all have run.
func (r runner) steady(keys []string, fn work, d time.Duration) sample {
	spinRounds()
	give, wait := r.open()
	allocs, switches := counters()
	began, n := time.Now(), 0
	for stop := (&stopper{at: began.Add(d)}); !stop.isDue(n); n++ {
		give(keys[n%len(keys)], fn)
	}
	wait()
	elapsed := time.Since(began)
	allocsAfter, switchesAfter := counters()
	tasks := float64(n)
	return sample{value: float64(elapsed) / tasks, allocs: (allocsAfter - allocs) / tasks, switches: (switchesAfter - switches) / tasks, evenness: 1}
}

type sleepyTask struct {
	key   string
	sleep time.Duration
}

// skewed returns tasks of 0.5 to 1.5 ms, with 1 in 200 of 100 ms, over 10,000 keys by
// Zipf's law. The smaller flatness is, the more of them fall on the first keys.
func skewed(n int, flatness float64) []sleepyTask {
	rng, keys := rand.New(rand.NewPCG(1, 1)), numbered(10_000)()
	zipf := rand.NewZipf(rng, 1.1, flatness, uint64(len(keys)-1))
	tasks := make([]sleepyTask, n)
	for i := range tasks {
		tasks[i] = sleepyTask{keys[zipf.Uint64()], time.Duration((0.5 + rng.Float64()) * float64(time.Millisecond))}
		if rng.IntN(200) == 0 {
			tasks[i].sleep = 100 * time.Millisecond
		}
	}
	return tasks
}

func (r runner) finish(tasks []sleepyTask) time.Duration {
	began := time.Now()
	give, wait := r.open()
	for _, task := range tasks {
		give(task.key, func(context.Context) error { time.Sleep(task.sleep); return nil })
	}
	wait()
	return time.Since(began)
}
