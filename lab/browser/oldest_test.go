package browser

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/dashboard"
	"github.com/keylock/keylock/striped"
)

func TestAQuietOldHoldIsOnTheFirstScreen(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	forgotten := p.hold("forgotten ", keylock.Label("nightly backup"))
	p.shows("#oldest", "forgotten")
	for i := range 200 {
		p.line(fmt.Sprint("busy-", i), 3)
	}
	p.shows("#waiters", "^400$")
	assert.NotContains(t, p.text("#keys"), "forgotten")
	assert.Regexp(t, `^[\d.]+ m?s "forgotten " nightly backup Look up$`, p.text("#oldest li"))
	assert.Regexp(t, `busy-\d+ job 0 2 waiting`, p.text("#oldest li + li"))
	assert.True(t, p.inView("#oldest li"))
	p.shoot("oldest")
	p.do(chromedp.EmulateViewport(360, 740))
	assert.True(t, p.inView("#oldest li"), "on a phone too")
	p.shoot("oldest-phone")

	p.click("#oldest a")
	p.shows("#lookup", `^"forgotten " .* nightly backup`)
	p.shoot("lookup-phone")
	forgotten.Cancel()
	p.shows("#oldest li", "busy-")
	p.click("#oldest-more button")
	assert.Equal(t, 50, eval[int](p, "oldest.children.length"))
}

func TestAPriorityShowsUnlessItIsZero(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	p.hold("k", keylock.Label("sweep"), keylock.Priority(-1))
	p.hold("k", keylock.Label("usual"))
	p.hold("k", keylock.Label("urgent"), keylock.Priority(5))
	p.shows("#keys", `sweep priority -1 · 1 permit .* 1\. urgent priority 5 · 1 permit .* 2\. usual 1 permit`)
	p.shows("#oldest", "sweep priority -1")
	p.shoot("priority")
}

func TestStripesAreShownByNumber(t *testing.T) {
	locks := keylock.Must(striped.New(striped.Config[string]{Stripes: 1}))
	defer keylock.Must(locks.TryLock("k", keylock.Label("backup"))).Release()
	p := show(t, dashboard.Handler(locks, dashboard.Config[uint64]{}))
	p.shows("#keys", "^0 .* backup")
	p.shows("#oldest", " 0 backup$")
	assert.NotContains(t, p.text("main"), "Look up")
}
