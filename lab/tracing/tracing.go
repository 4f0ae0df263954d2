// Package tracing shows how to make an OpenTelemetry span of each wait for a key.
// It is to be copied: keylock itself does not depend on OpenTelemetry.
package tracing

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/keylock/keylock"
)

// Waits returns a Config.Observe that records each wait under the request's own span.
func Waits(tracer trace.Tracer) func(context.Context, keylock.WaitInfo[string]) {
	return func(ctx context.Context, w keylock.WaitInfo[string]) {
		end := time.Now() // the wait is over, so the span is dated back
		_, span := tracer.Start(ctx, "keylock.wait", trace.WithTimestamp(end.Add(-w.Waited)),
			trace.WithAttributes(attribute.String("keylock.key", w.Key), attribute.String("keylock.label", w.Label)))
		if w.Err != nil {
			span.SetStatus(codes.Error, w.Err.Error())
		}
		span.End(trace.WithTimestamp(end))
	}
}
