package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/keylock/keylock"
)

// A handler must cope with a message that it has seen before.
type handler func(context.Context, jetstream.Msg) error

var errGap = errors.New("a delivery went missing")

// consume handles messages in parallel, in order per subject, until ctx ends or something fails.
func consume(ctx context.Context, stream jetstream.Stream, cfg jetstream.ConsumerConfig, handle handler) error {
	cfg.AckPolicy = jetstream.AckAllPolicy // an acknowledgement covers all before it, as a checkpoint does
	consumer, err := stream.CreateOrUpdateConsumer(ctx, cfg)
	if err != nil {
		return err
	}
	for {
		// Otherwise new messages would come ahead of those delivered and never acknowledged.
		if _, err := stream.ResetConsumer(ctx, cfg.Durable); err != nil {
			return err
		}
		if err := runGroup(ctx, consumer, handle); !errors.Is(err, errGap) {
			return err
		}
	}
}

func runGroup(ctx context.Context, consumer jetstream.Consumer, handle handler) error {
	messages, err := consumer.Messages()
	if err != nil {
		return err
	}
	defer messages.Stop()

	var subjects keylock.Coordinator[string]
	g, err := subjects.Group(ctx, keylock.GroupConfig{})
	if err != nil {
		return err
	}
	context.AfterFunc(g.Context(), messages.Stop) // wakes a reader that is waiting for a message
	for delivery := uint64(1); err == nil; delivery++ {
		err = giveNext(g, messages, delivery, handle)
	}
	return cmp.Or(g.Wait(), err)
}

func giveNext(g *keylock.Group[string], messages jetstream.MessagesContext, delivery uint64, handle handler) error {
	msg, err := messages.Next()
	if err != nil {
		return err
	}
	meta, err := msg.Metadata()
	if err != nil {
		return err
	}
	if meta.Sequence.Consumer != delivery {
		return errGap // acknowledging this one would cover the missing one too
	}
	if err := g.Go(msg.Subject(), func(ctx context.Context) error { return handle(ctx, msg) }); err != nil {
		return err
	}
	// The checkpoint's context is not used: it may have ended, with this still due.
	return g.CheckpointLatest(func(context.Context) error { return msg.Ack() })
}
