package browser

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/dashboard"
)

const selected = "getSelection().toString()"

func (p *tab) selectText(selector string, index int) {
	p.run("getSelection().selectAllChildren(document.querySelectorAll(%q)[%d])", selector, index)
}

func (p *tab) names() []string {
	return eval[[]string](p, "[...document.querySelectorAll('#keys .key h3')].map((name) => name.innerText)")
}

func TestASelectionSurvivesRefreshes(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	p.line("first", 2)
	mine := p.line("mine", 1)
	p.shows("#keys", "^first .* mine ")
	p.selectText("#keys h3", 1)

	mine = append(mine, p.line("mine", 3)...)
	p.shows("#keys", "^mine .* first ")
	assert.Equal(t, "mine", eval[string](p, selected), "as it rises")
	p.line("first", 3)
	p.shows("#keys", "^first .* mine ")
	assert.Equal(t, "mine", eval[string](p, selected), "as it falls")

	p.selectText("#keys .key:last-child .waiters .label", 2)
	mine[1].Cancel()
	p.shows("#keys .key:last-child", `2\. job 2`)
	assert.Equal(t, "job 2", eval[string](p, selected), "as a waiter moves up")

	p.selectText("#keys h3", 1)
	for _, ticket := range mine {
		ticket.Cancel()
	}
	p.shows("#keys", "mine .* No longer listed")
	assert.Equal(t, "mine", eval[string](p, selected), "when the key is released")
	p.shoot("no-longer-listed")
	p.run("getSelection().removeAllRanges()")
	p.refreshed()
	assert.Equal(t, []string{"first"}, p.names())
}

func TestAClickSurvivesARefresh(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	p.line("k", 8)
	p.shows("#keys", "2 more not shown")
	release := p.press("#keys button")
	p.line("busier", 9) // it would push the button away
	p.refreshed()
	release()
	p.shows("#keys", `^busier .* Show more k .* 7\. job 7 .* Show fewer$`)
}

func TestFocusSurvivesRefreshes(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	line := p.line("k", 8)
	p.shows("#keys", "2 more not shown")
	p.run("filter.focus()")
	p.do(chromedp.KeyEvent(kb.Tab))
	p.run("window.focused = document.activeElement; addEventListener('focusout', () => { window.focused = null })")
	p.line("busier", 9)
	p.shows("#keys", "^busier ")
	line = append(line, p.line("k", 2)...)
	p.shows("#keys", "^k ")
	for _, ticket := range line[1:] {
		ticket.Cancel()
	}
	p.shows("#keys", "k .* Nobody waits")
	p.line("k", 7)
	p.shows("#keys", "k .* 2 more not shown")
	assert.True(t, eval[bool](p, "window.focused === document.activeElement && focused.innerText === 'Show more'"))
}

func TestShowFewerStaysAtTheKey(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	p.line("long", 101)
	for i := range 40 {
		p.hold(fmt.Sprint(i))
	}
	p.shows("#in-use", "^41$")
	p.click("#keys button")
	p.shows("#keys button", "Show fewer")
	p.click("#keys button")
	p.shows("#keys button", "Show more")
	assert.True(t, p.inView("#keys h3"))
	assert.True(t, p.inView("#keys button"))
}

func TestOrdinaryTextShowsAndMatchesAsItIs(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	path := strings.Repeat("deep/", 48)
	keys := []string{"👩\u200d💻", "山田\u3000太郎", path + "a", path + "b", "می\u200cخواهم", `C:\new\table`}
	for _, key := range keys {
		p.hold(key)
	}
	p.hold("labelled", keylock.Label("read "+strings.Repeat("long/", 48)))
	p.hold("tab\there")
	p.hold("cafe\u0301")
	p.shows("#in-use", "^9$")
	found := map[string]string{
		"read " + strings.Repeat("long/", 48): "labelled", "山田 太郎": keys[1], "CAFÉ": "cafe\u0301",
		"tab\there": `"tab\there"`, `tab\there`: `"tab\there"`,
	}
	for _, key := range keys {
		found[key] = key
	}
	for query, name := range found {
		p.paste("#filter", query)
		assert.Equal(t, []string{name}, p.names(), query)
	}
}

func TestKeysThatDifferInSpacesAreEachTheirOwn(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	for _, key := range []string{"a b", "a  b", " a b", "a b ", "a\u00a0b", `"a b "`, "", `""`, " "} {
		p.hold(key)
	}
	p.shows("#in-use", "^9$")
	var copied []string
	for i := range 9 {
		p.selectText("#keys h3", i)
		copied = append(copied, eval[string](p, selected))
	}
	assert.ElementsMatch(t, []string{`a b`, `"a  b"`, `" a b"`, `"a b "`, `"a\u00a0b"`, `"\"a b \""`, `""`, `"\"\""`, `" "`}, copied)
}

func TestKeysThatAreShownAlikeAreEachTheirOwn(t *testing.T) {
	p := open(t, dashboard.Config[string]{FormatKey: func(string) string { return "hidden" }})
	p.line("a", 9)
	p.line("b", 8)
	p.shows("#waiters", "^15$")
	p.click("#keys button")
	p.shows("#keys", `Show fewer hidden .* Show more$`)
	assert.NotEqual(t, p.text("#keys .key:first-child > div"), p.text("#keys .key:last-child > div"))
	p.shoot("alike")
}

func TestTheStateStaysInView(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	for i := range 40 {
		p.hold(fmt.Sprint(i))
	}
	p.shows("#in-use", "^40$")
	p.run("scrollTo(0, 2000)")
	before := p.topOf("30")
	p.do(chromedp.KeyEvent("p"))
	p.shows("#status", "Paused")
	assert.True(t, p.inView("#status"))
	assert.Regexp(t, `\d:\d\d:\d\d`, p.text("header"))

	p.intercept(hangUp)
	p.do(chromedp.KeyEvent("p"))
	p.shows("#problem", `not answering .* at \d+:\d\d:\d\d`)
	assert.True(t, p.inView("#status") && p.inView("#problem"))
	assert.InDelta(t, before, p.topOf("30"), 1)
	p.shoot("outage-scrolled")
}

type sourceFunc func() keylock.Snapshot[string]

func (f sourceFunc) Snapshot(int) keylock.Snapshot[string] { return f() }

func TestPercentilesAreShownAsEstimates(t *testing.T) {
	var holds atomic.Uint64
	p := show(t, dashboard.Handler(sourceFunc(func() keylock.Snapshot[string] {
		n := holds.Add(100)
		return keylock.Snapshot[string]{Taken: time.Now(), Stats: keylock.Stats{
			HoldTime: keylock.Histogram{Count: n, Buckets: []keylock.Bucket{{UpperBound: 100 * time.Millisecond}, {UpperBound: 200 * time.Millisecond, Count: n}}},
			WaitTime: keylock.Histogram{Count: n, Buckets: []keylock.Bucket{{Count: n * 9 / 10}, {UpperBound: time.Hour, Count: n * 9 / 10}}},
		}}
	}), dashboard.Config[string]{}))
	p.shows("#hold", "^p50 100–200 ms p99 100–200 ms$")
	p.shows("#wait", "^p50 0 p99 over 1 h$")
}

func TestAnExpiredLoginSaysToSignIn(t *testing.T) {
	form := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>Who are you?") })
	elsewhere := httptest.NewServer(form)
	defer elsewhere.Close()
	status := func(code int) middleware {
		return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(code) }
	}
	redirect := func(to string, there http.Handler) middleware {
		return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			if r.URL.Path == "/login" {
				there.ServeHTTP(w, r)
			} else {
				http.Redirect(w, r, to+"/login?"+r.URL.RawQuery, http.StatusFound)
			}
		}
	}

	p := open(t, dashboard.Config[string]{})
	for _, login := range []middleware{
		status(http.StatusUnauthorized), status(http.StatusForbidden), redirect("", form), redirect(elsewhere.URL, nil),
		func(w http.ResponseWriter, r *http.Request, _ http.Handler) { form(w, r) },
	} {
		p.intercept(login)
		p.shows("#problem", "Sign in again")
		p.intercept(nil)
		p.shows("#status", "Live")
	}
	p.intercept(status(http.StatusBadGateway))
	p.shows("#problem", `not answering \(HTTP 502\)`)
	p.intercept(redirect("", dashboard.Handler(p.locks, dashboard.Config[string]{}))) // as when a login renews itself
	p.shows("#status", "Live")

	p.intercept(redirect(elsewhere.URL, nil))
	p.shows("#status", "Signed out")
	p.shoot("signed-out")
	keylock.Must(chromedp.RunResponse(p.ctx, chromedp.Click("#problem a")))
	assert.Equal(t, "Who are you?", p.text("body"))
}

func TestCardsSayWhatIsSo(t *testing.T) {
	var limit atomic.Int64
	limit.Store(5)
	locks := keylock.Must(keylock.New(keylock.Config[string]{PermitsFor: func(string) int { return int(limit.Load()) }}))
	p := show(t, dashboard.Handler(locks, dashboard.Config[string]{}))
	p.locks = locks
	p.line("lowered", 5)
	limit.Store(2)
	p.hold("lowered")
	p.line("long", 152)
	p.hold("read", keylock.Shared())
	p.hold("read", keylock.Shared())
	p.hold("written", keylock.Exclusive())
	p.refreshed()
	p.shoot("cards")

	p.click("#keys button")
	for _, want := range []string{
		`100\. job 101 .* Only the first 100 can be listed; there are 50 more`,
		"lowered 5 permits in use, over the limit of 2", "read Shared by 2 holders", "written Held exclusively",
	} {
		assert.Regexp(t, want, p.text("#keys"))
	}
}
