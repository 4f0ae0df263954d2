// Package browser tests the dashboard in real Chromium.
package browser

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/dashboard"
)

var shots = flag.String("shots", "", "save screenshots in this directory")

// A tab shows the dashboard of locks.
type tab struct {
	t     *testing.T
	ctx   context.Context
	locks keylock.Coordinator[string]
	down  atomic.Bool
}

func findChromium(t *testing.T) string {
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	require.Empty(t, os.Getenv("CI"), "CI must have Chromium on PATH")
	t.Skip("Chromium is not on PATH")
	return ""
}

func open(t *testing.T, cfg dashboard.Config[string]) *tab {
	// chromedp turns the sandbox off by itself when it runs as root.
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(findChromium(t)), chromedp.WSURLReadTimeout(time.Minute),
		chromedp.DisableGPU, chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	p := &tab{t: t}
	handler := dashboard.Handler(&p.locks, cfg)
	mux := http.NewServeMux()
	mux.HandleFunc("/some/deep/path", func(w http.ResponseWriter, r *http.Request) {
		if p.down.Load() {
			panic(http.ErrAbortHandler)
		}
		handler.ServeHTTP(w, r)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)

	ctx, cancel := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(cancel)
	p.ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	p.do(chromedp.EmulateViewport(1200, 800), chromedp.Navigate(server.URL+"/some/deep/path"))
	p.shows("#status", "Live")
	return p
}

func (p *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	require.NoError(p.t, chromedp.Do(p.ctx, steps...))
}

func eval[T any](p *tab, expression string) T {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](expression))
	require.NoError(p.t, err)
	return value
}

func (p *tab) text(selector string) string {
	return eval[string](p, fmt.Sprintf("document.querySelector(%q)?.innerText.replace(/\\s+/g, ' ') ?? ''", selector))
}

// shows waits for the text under selector to match pattern.
func (p *tab) shows(selector, pattern string) {
	p.t.Helper()
	for giveUp := time.Now().Add(30 * time.Second); time.Now().Before(giveUp); time.Sleep(20 * time.Millisecond) {
		if regexp.MustCompile(pattern).MatchString(p.text(selector)) {
			return
		}
	}
	require.Regexp(p.t, pattern, p.text(selector))
}

func (p *tab) hold(key string, opts ...keylock.Option) keylock.Ticket {
	ticket := keylock.Must(p.locks.Reserve(key, opts...))
	p.t.Cleanup(ticket.Cancel)
	return ticket
}

func (p *tab) shoot(name string) {
	if *shots != "" {
		picture := keylock.Must(chromedp.Run(p.ctx, chromedp.CaptureScreenshot()))
		require.NoError(p.t, os.WriteFile(filepath.Join(*shots, name+".png"), picture, 0o644))
	}
}

func TestShowsALineAndFollowsIt(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	p.shows("#keys", "No key is in use")
	p.shoot("empty")

	holder := p.hold("volume-1", keylock.Label("backup"), keylock.Exclusive())
	p.hold("volume-1", keylock.Label("resize"))
	p.hold("volume-1", keylock.Label("list"), keylock.Shared())
	p.shows(".key", `volume-1 .* Holding \(1\) backup exclusive .* Waiting, in order \(2\) 1\. resize 1 permit .* 2\. list shared`)
	p.shows("#oldest", "on volume-1 by backup")
	p.shows("#waiters", "^2$")

	holder.Cancel()
	p.shows(".key", `1 of 1 permit in use Holding \(1\) resize .* Waiting, in order \(1\) 1\. list`)
	p.shows("#hold", `\d.* / \d`)
}

func TestTimesCoverOnlyTheLastMinute(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	p.hold("k").Cancel()
	p.shows("#hold", `\d`)
	eval[bool](p, "(now => { performance.now = () => now() + 120000; return true })(performance.now.bind(performance))")
	p.shows("#hold", "^–$")
}

func TestHostileTextRunsNoScript(t *testing.T) {
	const attack = `</title></script><img src=x onerror="window.owned=1"><script>window.owned=1</script>'`
	p := open(t, dashboard.Config[string]{Title: attack})
	console := chromedp.Console(p.ctx)
	for _, text := range []string{attack, "\xff\x00\u202e", "", "__proto__", strings.Repeat("w", 1<<20)} {
		p.hold(text, keylock.Label(text))
	}
	p.shows("#in-use", "^5$")
	assert.Equal(t, attack, p.text("h1"))
	for _, want := range []string{attack, `\xff\x00\u202e`, "(1048576 bytes)"} {
		assert.Contains(t, p.text("#keys"), want)
	}
	assert.True(t, eval[bool](p, "window.owned === undefined && document.images.length === 0 && document.scripts.length === 1"))

	p.do(chromedp.EmulateViewport(360, 900))
	assert.True(t, eval[bool](p, "document.documentElement.scrollWidth <= innerWidth"), "it fits a phone")
	light := eval[string](p, "getComputedStyle(document.body).backgroundColor")
	keylock.Must(chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}},
	}))
	assert.NotEqual(t, light, eval[string](p, "getComputedStyle(document.body).backgroundColor"))
	p.shoot("hostile-phone-dark")

	eval[bool](p, "console.log('the end'), true")
	for message, err := range console {
		require.NoError(t, err)
		require.Equal(t, "the end", message.Text, "an error or a violation of the policy")
		break
	}
}

func TestRefreshKeepsFilterScrollAndFocus(t *testing.T) {
	p := open(t, dashboard.Config[string]{MaxKeys: 40})
	for i := range 45 {
		p.hold(fmt.Sprint("tenant-", i))
	}
	for i := range 8 {
		p.hold("tenant-1", keylock.Label(fmt.Sprint("job ", i)))
	}
	p.shows(".key", "5\\. job 4 .* 3 more not shown")
	// chromedp types the slash even though the page has taken the key as a shortcut.
	p.do(chromedp.KeyEvent("/"+kb.Backspace), chromedp.KeyEvent("ANT-1"), chromedp.KeyEvent(kb.Tab), chromedp.KeyEvent(kb.Enter))
	p.shows("#more", "29 keys hidden by the filter. 5 more keys in use, not shown.")
	p.shows(".key", "8\\. job 7")
	p.shoot("filtered")

	eval[bool](p, "scrollTo(0, 300), true")
	p.hold("one more")
	p.shows("#in-use", "^46$")
	assert.Equal(t, "300 ANT-1 Show fewer 11", eval[string](p,
		"[scrollY, filter.value, document.activeElement.innerText, document.querySelectorAll('.key').length].join(' ')"))
}

func TestPausesAndReportsAnOutage(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	p.do(chromedp.KeyEvent("p"))
	p.shows("#status", "Paused")
	p.hold("k")
	time.Sleep(2500 * time.Millisecond) // two refreshes that must not happen
	assert.Equal(t, "0", p.text("#in-use"))
	p.do(chromedp.Click("#pause"))
	p.shows("#in-use", "^1$")

	p.down.Store(true)
	p.shows("#problem", "not answering")
	p.shows(".key", "^k ")
	p.shoot("outage")
	p.down.Store(false)
	p.shows("#status", "Live")
}
