package model

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/keylock/keylock"
)

func same[T any](t *rapid.T, what string, want, got T) {
	t.Helper()
	if !reflect.DeepEqual(want, got) {
		t.Fatalf("%s:\nmodel   %+v\nlibrary %+v", what, want, got)
	}
}

var sentinels = map[error]result{
	keylock.ErrInvalid: invalid, context.Canceled: canceled, keylock.ErrClosed: closed,
	keylock.ErrBusy: busy, keylock.ErrTimeout: timeout, keylock.ErrQueueFull: full,
}

func resultOf(err error) result {
	if err == nil {
		return ok
	}
	for sentinel, r := range sentinels {
		if errors.Is(err, sentinel) {
			return r
		}
	}
	return result(err.Error())
}

// compare runs after every step.
func (d *driver) compare(t *rapid.T) {
	synctest.Wait()
	d.m.seen["step"]++
	d.compareCalls(t)
	d.compareShutdowns(t)
	for _, key := range allKeys {
		same(t, "Inspect", d.info(key), d.c.Inspect(key))
		same(t, "IsInUse", d.m.keys[key] != nil, d.c.IsInUse(key))
	}
	same(t, "Count", len(d.m.keys), d.c.Count())
	snap := d.c.Snapshot(3)
	d.compareStats(t, snap.Stats)
	d.compareBusiest(t, snap.Busiest)
}

func (d *driver) compareCalls(t *rapid.T) {
	for _, c := range d.calls {
		got := pending
		if c.inside || c.returned {
			got = resultOf(c.err)
		}
		same(t, "the result of "+c.label, c.result, got)
		if got == pending || c.counted {
			continue
		}
		c.counted = true
		d.m.seen[string(got)]++
		if got == ok {
			if len(c.keys) > 1 {
				d.m.seen["several keys granted"]++
			}
			continue
		}
		same(t, "what a failed call left", []any{false, keylock.Hold{}}, []any{c.inside, c.hold})
		if c.several && c.atFault >= 0 {
			d.m.seen["several keys failed"]++
			if index := fmt.Sprintf("keys[%d]", c.atFault); !strings.Contains(c.err.Error(), index) {
				t.Fatalf("%q does not name %s", c.err, index)
			}
		}
		d.forget(c)
	}
}

func (d *driver) compareShutdowns(t *rapid.T) {
	for _, s := range d.shutdowns {
		over := s.gaveUp || len(d.m.keys) == 0
		same(t, "Shutdown has returned", over, len(s.result) > 0)
		if !over {
			continue
		}
		want, kind := ok, "Shutdown drained"
		if s.gaveUp {
			want, kind = canceled, "Shutdown gave up"
		}
		same(t, "Shutdown", want, resultOf(<-s.result))
		d.m.seen[kind]++
		d.m.close()
		s.cancel()
		d.shutdowns = without(d.shutdowns, s)
	}
}

func (d *driver) info(key string) keylock.KeyInfo[string] {
	k := d.m.keys[key]
	if k == nil {
		return keylock.KeyInfo[string]{Key: key, Permits: d.m.limit[key], Available: d.m.limit[key]}
	}
	info := keylock.KeyInfo[string]{Key: key, Permits: k.permits, Available: k.permits}
	for _, p := range k.line {
		ticket := keylock.TicketInfo{Since: d.epoch.Add(p.since), Request: keylock.Request{
			Weight: p.weight, Exclusive: p.mode == exclusive, Shared: p.mode == shared,
			NoWait: p.noWait, HasTimeout: p.hasTimeout, Timeout: max(0, p.timeout), Label: p.label,
		}}
		if !p.holds {
			info.Waiters = append(info.Waiters, ticket)
			continue
		}
		info.Holders = append(info.Holders, ticket)
		if info.Available = max(0, info.Available-p.weight); p.mode != weighted {
			info.Available = 0
		}
	}
	info.NumHolders, info.NumWaiters = len(info.Holders), len(info.Waiters)
	return info
}

func (d *driver) compareStats(t *rapid.T, got keylock.Stats) {
	m := d.m
	want := keylock.Stats{
		Keys: len(m.keys), Waiters: len(m.allWaiters()), IdleKeys: len(m.idle),
		Granted: uint64(len(m.waits)), Contended: m.contended, TimedOut: m.timedOut,
		Canceled: m.canceled, Rejected: m.rejected, Evicted: m.evicted,
	}
	for _, k := range m.keys {
		want.Holders += len(k.holders())
		want.OldestHold = max(want.OldestHold, m.oldest(k.holders()))
		want.OldestWait = max(want.OldestWait, m.oldest(k.waiters()))
	}
	// With several owners and a tight limit, what is evicted depends on the hash.
	if d.cfg.Shards > 1 && 0 < d.cfg.MaxIdleKeys && d.cfg.MaxIdleKeys < d.cfg.Shards*len(allKeys) {
		want.IdleKeys, want.Evicted = min(got.IdleKeys, m.maxIdle), got.Evicted
	}
	compareHistogram(t, m.waits, got.WaitTime)
	compareHistogram(t, m.holds, got.HoldTime)
	compareHistogram(t, m.failedWaits, got.FailedWaitTime)
	got.WaitTime, got.HoldTime, got.FailedWaitTime = keylock.Histogram{}, keylock.Histogram{}, keylock.Histogram{}
	same(t, "Stats", want, got)
}

func compareHistogram(t *rapid.T, samples []time.Duration, got keylock.Histogram) {
	var sum time.Duration
	for _, s := range samples {
		sum += s
	}
	same(t, "histogram count and sum", []int64{int64(len(samples)), int64(sum)}, []int64{int64(got.Count), int64(math.Round(got.SumSeconds * 1e9))})
	for _, b := range got.Buckets {
		var n uint64
		for _, s := range samples {
			if s <= b.UpperBound {
				n++
			}
		}
		if n != b.Count {
			t.Fatalf("%d samples up to %v, want %d", b.Count, b.UpperBound, n)
		}
	}
}

func (d *driver) compareBusiest(t *rapid.T, got []keylock.KeyInfo[string]) {
	want := slices.Clone(d.m.inUse)
	slices.SortStableFunc(want, func(a, b string) int { return len(d.m.keys[b].waiters()) - len(d.m.keys[a].waiters()) })
	same(t, "how many are busiest", min(3, len(want)), len(got))
	for i, info := range got {
		same(t, "Snapshot", d.info(info.Key), info)
		a, b := d.m.keys[want[i]], d.m.keys[info.Key]
		if tied := d.cfg.Shards > 1 && a.since == b.since && len(a.waiters()) == len(b.waiters()); !tied {
			same(t, "busiest", want[i], info.Key)
		}
	}
}
