package tracing_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/lab/tracing"
)

// traced makes call under a span of its own, while "backup" has acct-7 for three
// seconds. It returns the spans beneath that one, in the order that they ended.
func traced(t *testing.T, call func(ctx context.Context, locks keylock.Doer[string], work func(context.Context) error)) (began time.Time, spans tracetest.SpanStubs) {
	synctest.Test(t, func(t *testing.T) {
		exporter := tracetest.NewInMemoryExporter()
		tracer := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter)).Tracer("bank")
		locks := keylock.Must(keylock.New(keylock.Config[string]{Explain: true, Observe: tracing.Waits(tracer)}))
		time.AfterFunc(3*time.Second, keylock.Must(locks.Lock(t.Context(), "acct-7", keylock.Label("backup"))).Release)
		exporter.Reset()

		began = time.Now()
		ctx, request := tracer.Start(t.Context(), "POST /pay")
		call(ctx, locks, func(ctx context.Context) error {
			_, span := tracer.Start(ctx, "work")
			time.Sleep(time.Second)
			span.End()
			return nil
		})
		spans = exporter.GetSpans()
		for _, span := range spans {
			assert.Equal(t, request.SpanContext(), span.Parent, span.Name)
		}
		time.Sleep(3 * time.Second) // until the backup is done
	})
	return began, spans
}

func TestAWaitIsASpanBeforeTheWork(t *testing.T) {
	began, spans := traced(t, func(ctx context.Context, locks keylock.Doer[string], work func(context.Context) error) {
		assert.NoError(t, locks.Do(ctx, "acct-7", work, keylock.Label("pay")))
	})
	require.Len(t, spans, 2)
	wait, work := spans[0], spans[1]
	assert.Equal(t, []string{"keylock.wait", "work"}, []string{wait.Name, work.Name})
	assert.Equal(t, []time.Duration{0, 3 * time.Second, 3 * time.Second},
		[]time.Duration{wait.StartTime.Sub(began), wait.EndTime.Sub(began), work.StartTime.Sub(began)})
	assert.Equal(t, []attribute.KeyValue{attribute.String("keylock.key", "acct-7"), attribute.String("keylock.label", "pay")}, wait.Attributes)
	assert.Equal(t, codes.Unset, wait.Status.Code)
}

func TestAFailedWaitNamesTheHolder(t *testing.T) {
	_, spans := traced(t, func(ctx context.Context, locks keylock.Doer[string], work func(context.Context) error) {
		assert.ErrorIs(t, locks.Do(ctx, "acct-7", work, keylock.Timeout(2*time.Second)), keylock.ErrTimeout)
	})
	require.Len(t, spans, 1)
	assert.Equal(t, 2*time.Second, spans[0].EndTime.Sub(spans[0].StartTime))
	assert.Equal(t, codes.Error, spans[0].Status.Code)
	assert.Contains(t, spans[0].Status.Description, `held by "backup"`)
}

func TestEachKeyHasItsSpan(t *testing.T) {
	_, spans := traced(t, func(ctx context.Context, locks keylock.Doer[string], work func(context.Context) error) {
		assert.NoError(t, locks.DoAll(ctx, []string{"acct-7", "acct-8"}, work))
	})
	require.Len(t, spans, 3)
	waited := map[string]time.Duration{}
	for _, span := range spans[:2] {
		waited[span.Attributes[0].Value.AsString()] = span.EndTime.Sub(span.StartTime)
	}
	assert.Equal(t, map[string]time.Duration{"acct-7": 3 * time.Second, "acct-8": 0}, waited)
}
