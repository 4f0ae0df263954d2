package browser

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/dashboard"
)

// topOf is how far down the screen a key's card is.
func (p *tab) topOf(key string) float64 {
	return eval[float64](p, "[...keys.querySelectorAll('h3')].find((name) => name.innerText === %q).getBoundingClientRect().top", key)
}

func (p *tab) holdMany(n int) (tickets []keylock.Ticket) {
	for i := range n {
		tickets = append(tickets, p.hold(fmt.Sprint(i)))
	}
	p.shows("#in-use", fmt.Sprint("^", n, "$"))
	return tickets
}

func TestACardThatIsBeingReadStaysPut(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	tickets := p.holdMany(40)
	p.do(chromedp.KeyEvent("p"))
	p.run("keys.children[25].scrollIntoView()")
	key := eval[string](p, "keys.children[26].querySelector('h3').innerText")
	before := p.topOf(key)
	for i, ticket := range tickets[:20] {
		ticket.Cancel()
		p.line(fmt.Sprint(20+i), 1+i%2)
	}
	p.do(chromedp.KeyEvent("p"))
	p.shows("#in-use", "^20$")
	p.refreshed()
	assert.InDelta(t, before, p.topOf(key), 25, "by the one waiter more in the card above")
	assert.True(t, eval[bool](p, "!held.hidden"))
	p.shoot("frozen")

	p.run("scrollTo(0, 0)")
	p.shows("#keys h3", "^21$")
	assert.True(t, eval[bool](p, "held.hidden"))
}

func TestASelectionAcrossCardsFreezesTheListAndSaysSo(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	p.holdMany(3)
	before := p.names()
	p.run("{ const [a, b] = keys.querySelectorAll('h3'); getSelection().setBaseAndExtent(a, 0, b, 1) }")
	p.line(before[2], 2)
	p.shows("#waiters", "^2$")
	assert.Equal(t, before, p.names())
	assert.True(t, eval[bool](p, "!held.hidden"))
}

func TestASelectedWaiterOutlastsItsWait(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	line := p.line("k", 2)
	p.shows("#keys", "job 1")
	p.selectText("#keys .waiters .label", 0)
	line[0].Cancel()
	p.shows("#keys .waiters", "job 1 .*No longer listed.* Nobody waits")
	assert.Equal(t, "job 1", eval[string](p, selected))
}

func TestTheBusiestKeysStayPutAsTheOldestComeAndGo(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	const top = "keys.getBoundingClientRect().top"
	before := eval[float64](p, top)
	p.holdMany(8)
	assert.Equal(t, before, eval[float64](p, top))
}

func TestThePageEndsWithItsContent(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	const height = "document.documentElement.scrollHeight"
	tickets := p.holdMany(40)
	full := eval[int](p, height)
	for range 3 {
		p.run("scrollTo(0, 1e6)")
		p.refreshed()
	}
	assert.Equal(t, full, eval[int](p, height))
	for _, ticket := range tickets {
		ticket.Cancel()
	}
	p.shows("#keys", "^No key is in use")
	assert.Less(t, eval[int](p, height), 1000)
}

func TestALookUpLeavesAPause(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	p.click("#pause")
	p.hold("k", keylock.Label("late"))
	p.lookUp("k")
	p.shows("#lookup", "^k .* late")
	assert.Equal(t, "Paused", p.text("#status"))
	assert.Empty(t, p.names())
}

func TestBothListsObeyTheFilter(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	p.holdMany(20)
	p.paste("#filter", "17")
	assert.Regexp(t, `^\S+ m?s 17 no label Look up$`, p.text("#oldest"))
	p.paste("#filter", "nothing")
	assert.Equal(t, "None passes the filter.", p.text("#oldest"))
}

func TestFiguresReadPlainly(t *testing.T) {
	p := show(t, dashboard.Handler(sourceFunc(func() keylock.Snapshot[string] {
		now, key := time.Now(), keylock.KeyInfo[string]{Key: "k", Permits: math.MaxInt, Available: math.MaxInt - 4, NumHolders: 4}
		for _, age := range []time.Duration{999900 * time.Nanosecond, 999900 * time.Microsecond, 59900 * time.Millisecond, time.Hour - time.Millisecond} {
			key.Holders = append(key.Holders, keylock.TicketInfo{Request: keylock.Request{Weight: 1}, Since: now.Add(-age)})
		}
		return keylock.Snapshot[string]{Taken: now, Busiest: []keylock.KeyInfo[string]{key}}
	}), dashboard.Config[string]{}))
	p.shows("#keys", "^k 4 permits in use, with no limit .* 1 ms .* 1 s .* 1 min .* 1 h Nobody")
}

func TestAPhoneShowsAKeyAtOnceAndHasRoomToTap(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	p.do(chromedp.EmulateViewport(390, 740))
	p.holdMany(8)
	p.line("0", 9)
	p.shows("#keys", "Show more")
	assert.True(t, p.inView("#keys h3"))
	assert.GreaterOrEqual(t, eval[float64](p, "Math.min(...[...document.querySelectorAll('a, button, input')].map((n) => n.offsetHeight).filter(Boolean))"), 24.0)
}
