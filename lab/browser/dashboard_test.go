package browser

import (
	"fmt"
	"strings"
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

func TestShowsALineAndFollowsIt(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	p.shows("#keys", "No key is in use")
	p.shoot("empty")

	holder := p.hold("volume-1", keylock.Label("backup"), keylock.Exclusive())
	p.hold("volume-1", keylock.Label("resize"))
	p.hold("volume-1", keylock.Label("list"), keylock.Shared())
	p.shows(".key", `volume-1 .* Holding \(1\) backup exclusive .* Waiting, in order \(2\) 1\. resize 1 permit .* 2\. list shared`)
	p.shows("#waiters", "^2$")

	holder.Cancel()
	p.shows(".key", `1 of 1 permit in use Holding \(1\) resize .* Waiting, in order \(1\) 1\. list`)
	p.shows("#hold", `p50 .*\d.* p99 .*\d`)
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
	p.lookUp(attack)
	p.shows("#lookup", "Holding")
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

	p.run("console.log('the end')")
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

	p.run("scrollTo(0, 300)")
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
	time.Sleep(5 * refresh) // refreshes that must not happen
	assert.Equal(t, "0", p.text("#in-use"))
	p.do(chromedp.Click("#pause"))
	p.shows("#in-use", "^1$")

	p.intercept(hangUp)
	p.shows("#problem", "not answering")
	p.shows(".key", "^k ")
	p.shoot("outage")
	p.intercept(nil)
	p.shows("#status", "Live")
}
