package browser

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/dashboard"
)

func TestALookUpFollowsItsKeyAndLivesInTheURL(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	for i := range 5000 {
		p.hold(fmt.Sprint("customer-", i), keylock.Label(fmt.Sprint("order ", i)))
	}
	p.do(chromedp.Navigate(p.url + "?theirs=1"))
	p.shows("#in-use", "^5,000$")
	p.paste("#filter", "customer-4321")
	p.click("#keys .empty button")
	p.shows("#lookup", `^customer-4321 .* order 4321 .* Nobody waits$`)
	p.hold("customer-4321", keylock.Label("refund"))
	p.shows("#lookup", `1\. refund`)
	p.shoot("lookup")

	p.run("key.select()")
	p.do(chromedp.KeyEvent("p/q&r+s\r")) // p and / are no shortcuts here
	p.shows("#lookup", `^p/q&r\+s Free`)
	assert.Equal(t, "?theirs=1&key=p%2Fq%26r%2Bs", eval[string](p, "location.search"))
	p.do(chromedp.Reload())
	p.shows("#lookup", `^p/q&r\+s Free`)
	assert.Equal(t, "p/q&r+s", eval[string](p, "key.value"))
	p.shoot("lookup-free")

	p.run("history.back()")
	p.shows("#lookup", "^customer-4321 ")
	p.click("#close")
	assert.False(t, p.inView("#lookup"))
	assert.Equal(t, "?theirs=1", eval[string](p, "location.search"))
}

func TestALookUpReadsTextAsPeopleTypeIt(t *testing.T) {
	locks := keylock.Must(keylock.New(keylock.Config[string]{Normalize: func(key string) string { return strings.TrimPrefix(key, "/") }}))
	p := show(t, dashboard.Handler(locks, dashboard.Config[string]{}))
	p.locks = locks
	for _, key := range []string{"acct-7", "pad ", "both", "both ", "", `"quoted"`, "'single'", "\xff\n\"", `C:\new`, "50%;"} {
		p.hold(key)
	}
	for typed, want := range map[string]string{
		"acct-7": "acct-7 1 of", " acct-7\t": "acct-7 1 of", "acct-7\u200b\u00a0": "acct-7 1 of", "/acct-7": "acct-7 1 of",
		`"acct-7"`: "acct-7 1 of", "“acct-7”": "acct-7 1 of", "`acct-7`": "acct-7 1 of",
		"pad ": `"pad " 1 of`, `"pad "`: `"pad " 1 of`, "pad": "pad Free",
		"both": "both 1 of", "both ": `"both " 1 of`, `" both"`: `" both" Free`, " none ": "none Free",
		`""`: `"" 1 of`, `"quoted"`: `"\"quoted\"" 1 of`, "'single'": "'single' 1 of",
		`"\xff\n\""`: `"\xff\n\"" 1 of`, `C:\new`: `C:\new 1 of`, "50%;": "50%; 1 of",
		"long… (5000 bytes)": "long… (5000 bytes) Not the whole key",
	} {
		p.lookUp(typed)
		p.shows("#lookup", "^"+regexp.QuoteMeta(want))
		// What the box is left with means the same key.
		p.run("{ const text = key.value; document.getElementById('close').click(); key.value = text; key.form.requestSubmit() }")
		p.shows("#lookup", "^"+regexp.QuoteMeta(want))
		p.run("document.getElementById('close').click()")
	}
	p.do(chromedp.Navigate(p.url + "?key=50%;"))
	p.shows("#lookup", "^50%; 1 of")
}

func TestARefusedLookUpLeavesThePageLive(t *testing.T) {
	var locks keylock.Coordinator[int]
	p := show(t, dashboard.Handler(&locks, dashboard.Config[int]{}))
	p.lookUp("1,000")
	p.shows("#lookup", `"1,000" is not a key: want a whole number`)
	defer keylock.Must(locks.TryLock(1000)).Release()
	p.shows("#keys", "^1000 ")
	assert.Equal(t, "Live", p.text("#status"))
	p.shoot("lookup-refused")
	p.lookUp(" 01000 ")
	p.shows("#lookup", "^1000 1 of")
}

func TestHiddenKeysHaveNoLookUp(t *testing.T) {
	p := open(t, dashboard.Config[string]{FormatKey: func(string) string { return "hidden" }})
	p.hold("secret")
	p.do(chromedp.Navigate(p.url + "?key=secret"))
	p.shows("#lookup", "look-up is off: keys are hidden")
	assert.NotContains(t, p.text("main"), "Look up")
}

func TestAKeyIsCalledFreeOnlyOnFreshData(t *testing.T) {
	p := open(t, dashboard.Config[string]{})
	p.lookUp("k")
	p.shows("#lookup", "^k Free")
	p.intercept(hangUp)
	p.shows("#lookup", `^k Not known now\. It was free at \d`)
	p.lookUp("other")
	p.shows("#lookup", "^Not known: the server has not answered")
	p.intercept(nil)
	p.shows("#lookup", "^other Free")
}
