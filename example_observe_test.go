package keylock_test

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/keylock/keylock"
)

// logSlowWaits logs each wait that failed, or that lasted slow or longer.
func logSlowWaits(logger *slog.Logger, slow time.Duration) func(context.Context, keylock.WaitInfo[string]) {
	return func(ctx context.Context, w keylock.WaitInfo[string]) {
		if w.Err != nil {
			logger.WarnContext(ctx, "failed wait", "key", w.Key, "label", w.Label, "waited", w.Waited, "err", w.Err)
		} else if w.Waited >= slow {
			logger.InfoContext(ctx, "slow wait", "key", w.Key, "label", w.Label, "waited", w.Waited)
		}
	}
}

// Observe hears of every wait, with the request's context, so it can log the slow ones.
func ExampleConfig_observe() {
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: withoutTimes}))
	locks := keylock.Must(keylock.New(keylock.Config[string]{Observe: logSlowWaits(logger, 100*time.Millisecond)}))
	ctx, work := context.Background(), func(context.Context) error { return nil }

	backup := keylock.Must(locks.Lock(ctx, "acct-7", keylock.Label("backup"))) // no wait, so no line
	_ = locks.Do(ctx, "acct-7", work, keylock.Label("pay"), keylock.Timeout(time.Millisecond))
	refund := keylock.Must(locks.Reserve("acct-7", keylock.Label("refund")))
	time.Sleep(100 * time.Millisecond)
	backup.Release()
	_ = refund.Do(ctx, work)
	// Output:
	// level=WARN msg="failed wait" key=acct-7 label=pay err="keylock: timed out waiting for key"
	// level=INFO msg="slow wait" key=acct-7 label=refund
}

// withoutTimes drops what differs from run to run.
func withoutTimes(_ []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey || a.Key == "waited" {
		return slog.Attr{}
	}
	return a
}
