// Package kafka is a consumer to copy. It runs records in parallel and in order per key,
// and keeps going while some keys are down.
package kafka

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keylock/keylock"
)

// A Consumer reads one topic.
type Consumer struct {
	Topic, DeadLetters string
	Handle             func(context.Context, *kgo.Record) error // must cope with a record that it has seen
	Attempts           int                                      // 1 or more
	FirstPause         time.Duration                            // doubled after each attempt, up to a minute
	Grace              time.Duration                            // for running work on a revoke; keep it under the rebalance timeout
	Limits             keylock.GroupConfig                      // of each partition

	client     *kgo.Client
	keys       keylock.Coordinator[string]
	partitions map[int32]*partition // BlockRebalanceOnPoll keeps Run and revoke apart
}

type partition struct {
	*keylock.Group[string]
	abort  context.CancelFunc
	feeder sync.WaitGroup
}

// Run consumes until ctx ends, and then commits what is done. opts name the brokers and the consumer group.
func (c *Consumer) Run(ctx context.Context, opts ...kgo.Opt) (err error) {
	c.partitions = map[int32]*partition{}
	c.client, err = kgo.NewClient(append(opts,
		kgo.ConsumeTopics(c.Topic), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsRevoked(func(_ context.Context, _ *kgo.Client, gone map[string][]int32) { c.revoke(gone, c.Grace) }),
		kgo.OnPartitionsLost(func(_ context.Context, _ *kgo.Client, gone map[string][]int32) {
			slog.Warn("evicted", "partitions", gone)
			c.revoke(gone, 0) // another member may have them already
		}),
	)...)
	if err != nil {
		return err
	}
	defer c.client.CloseAllowingRebalance()
	for err == nil && ctx.Err() == nil {
		fetches := c.client.PollFetches(ctx)
		fetches.EachError(func(_ string, id int32, err error) { slog.Warn("fetching", "partition", id, "err", err) })
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			if len(p.Records) > 0 {
				err = errors.Join(err, c.feed(p.Partition, p.Records))
			}
		})
		c.client.AllowRebalance()
	}
	return err
}

// feed never waits: a partition whose backlog is full is paused, and the others go on.
func (c *Consumer) feed(id int32, records []*kgo.Record) error {
	if c.partitions[id] == nil {
		ctx, abort := context.WithCancel(context.Background())
		g, err := c.keys.Group(ctx, c.Limits)
		if err != nil {
			abort()
			return err
		}
		c.partitions[id] = &partition{Group: g, abort: abort}
	}
	p := c.partitions[id]
	rest, err := c.give(p, p.TryGoAll, records)
	if !errors.Is(err, keylock.ErrBacklogFull) {
		return err
	}
	paused := map[string][]int32{c.Topic: {id}}
	c.client.PauseFetchPartitions(paused)
	p.feeder.Go(func() {
		_, _ = c.give(p, p.GoAll, rest) // fails only once the partition is revoked
		c.client.ResumeFetchPartitions(paused)
	})
	return nil
}

type goAll = func([]string, func(context.Context) error, ...keylock.Option) error

func (c *Consumer) give(p *partition, goAll goAll, records []*kgo.Record) (rest []*kgo.Record, err error) {
	for i, r := range records {
		var keys []string // a record with no key keeps no order
		if r.Key != nil {
			keys = []string{string(r.Key)}
		}
		if err := goAll(keys, c.task(r)); err != nil {
			return records[i:], err
		}
		if err := p.CheckpointLatest(func(ctx context.Context) error { return c.again(c.client.CommitRecords(ctx, r)) }); err != nil {
			return records[i+1:], err
		}
	}
	return nil, nil
}

func (c *Consumer) task(r *kgo.Record) func(context.Context) error {
	attempts, pause := 0, c.FirstPause/2
	return func(ctx context.Context) error {
		if attempts++; attempts <= c.Attempts {
			if err := c.Handle(ctx, r); err == nil || ctx.Err() != nil {
				return err
			}
		}
		if attempts < c.Attempts {
			pause = min(2*pause, time.Minute)
			return keylock.RetryAfter(pause)
		}
		dead := &kgo.Record{Topic: c.DeadLetters, Key: r.Key, Value: r.Value, Headers: r.Headers}
		return c.again(c.client.ProduceSync(ctx, dead).FirstErr())
	}
}

// again turns a failure of the broker's into a retry.
func (c *Consumer) again(err error) error {
	if err == nil {
		return nil
	}
	slog.Warn("will retry", "err", err)
	return keylock.RetryAfter(c.FirstPause)
}

// revoke lets running tasks and the last commit finish. The next owner gets the rest.
func (c *Consumer) revoke(gone map[string][]int32, grace time.Duration) {
	var stopping sync.WaitGroup
	for _, id := range gone[c.Topic] {
		if p := c.partitions[id]; p != nil {
			delete(c.partitions, id)
			p.Stop()
			time.AfterFunc(grace, p.abort)
			stopping.Go(func() { _ = p.Wait(); p.feeder.Wait() })
		}
	}
	stopping.Wait()
}
