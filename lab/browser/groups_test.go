package browser

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/dashboard"
)

func hang(ctx context.Context) error { <-ctx.Done(); return nil }
func retry(context.Context) error    { return keylock.RetryAfter(time.Hour) }

func (p *tab) group(cfg keylock.GroupConfig) *keylock.Group[string] {
	return keylock.Must(p.locks.Group(p.t.Context(), cfg))
}

// shootEveryWay takes a picture at two widths, in both colour schemes.
func (p *tab) shootEveryWay(name string) {
	for _, scheme := range []string{"dark", "light"} {
		keylock.Must(chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		}))
		for _, size := range [][2]int64{{390, 844}, {1200, 900}} {
			p.do(chromedp.EmulateViewport(size[0], size[1]))
			assert.True(p.t, eval[bool](p, "document.documentElement.scrollWidth <= innerWidth"), "it fits %d px", size[0])
			p.shoot(fmt.Sprint(name, "-", scheme, "-", size[0]))
		}
	}
}

func TestAGroupSaysWhatHoldsItUp(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	assert.NotContains(t, p.text("main"), "Groups")
	g := p.group(keylock.GroupConfig{Name: "<b>orders</b>", Workers: 1, Backlog: 6})
	require.NoError(t, g.SetWorkers(0))
	require.NoError(t, g.Checkpoint(hang))
	require.NoError(t, g.Go("down", retry))
	p.shows("#groups", `^<b>orders</b> Paused: it has no workers A checkpoint has run for [\d.]+ s`)
	p.shows("#keys", "^down .* Kept for .* waiting for a worker")

	require.NoError(t, g.SetWorkers(1))
	require.NoError(t, g.Go("slow", hang, keylock.Label("job")))
	p.shows("#keys", "slow .* running") // or a later task could get its key first, and so the worker
	for _, key := range []string{"next", "down", "down"} {
		require.NoError(t, g.Go(key, hang, keylock.Label("job")))
	}
	go func() { _ = g.Go("blocked", hang) }()
	other := p.group(keylock.GroupConfig{})
	require.NoError(t, other.Go("elsewhere", retry))
	p.shows("#groups", `full, with 1 giver blocked: ?down 1 task is retrying: ?down All workers are busy, and one has run for .*: ?slow 1 of 1 workers busy`)
	p.shows("#groups", `A group with no name 1 task is retrying: ?elsewhere 0 of 64`)
	p.shows("#oldest", "down no label retrying .* slow job running .* next job waiting for a worker")
	p.shootEveryWay("groups")
	p.click("#groups .busy a")
	p.shows("#lookup", "^slow .* Holding .* running")
}

func TestAGroupThatIsShutOutOrDone(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	backup, g := p.hold("k"), p.group(keylock.GroupConfig{Name: "orders"})
	require.NoError(t, g.Go("k", func(context.Context) error { return nil }))
	p.shows("#groups", "^orders Its tasks wait for keys that others hold: ?k ")
	backup.Cancel()
	p.shows("#groups", "^orders No unfinished work$")
	p.shows("main", "^Look up Keys in use")
}
