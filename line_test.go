package keylock

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Each step is a command and the line after it, as "holders | waiters". A request
// is a letter and its mode: r for shared, x for exclusive, or a weight.
func TestLineScripts(t *testing.T) {
	for name, script := range map[string][][2]string{
		"nothing passes a waiter": {
			{"limit 3", "|"}, {"ask a2", "a2 |"}, {"ask b2", "a2 | b2"}, {"ask c1", "a2 | b2 c1"}, {"end a2", "b2 c1 |"},
		},
		"readers go together": {
			{"limit 1", "|"}, {"ask ax", "ax |"}, {"ask br", "ax | br"}, {"ask cr", "ax | br cr"}, {"ask d1", "ax | br cr d1"},
			{"end ax", "br cr | d1"}, {"end cr", "br | d1"}, {"end br", "d1 |"},
		},
		"too heavy is served alone": {
			{"limit 3", "|"}, {"ask a1", "a1 |"}, {"ask b3", "a1 | b3"}, {"limit 2", "a1 | b3"}, {"ask c1", "a1 | b3 c1"},
			{"end a1", "b3 | c1"}, {"limit 4", "b3 c1 |"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var l line[string]
			tickets := map[string]*ticket[string]{}
			for _, step := range script {
				switch verb, arg, _ := strings.Cut(step[0], " "); verb {
				case "limit":
					l.permits = Must(strconv.Atoi(arg))
				case "ask":
					weight, _ := strconv.Atoi(arg[1:])
					k := &ticket[string]{req: Request{Label: arg, Weight: weight, Shared: arg[1] == 'r', Exclusive: arg[1] == 'x'}}
					if tickets[arg] = k; l.admits(&k.req) {
						l.addHolder(k)
					} else {
						l.waiters.push(&k.link, k)
					}
				case "end":
					l.removeHolder(tickets[arg])
				}
				for k := l.next(); k != nil; k = l.next() {
					l.waiters.remove(&k.link)
					l.addHolder(k)
				}
				require.Equal(t, step[1], show(&l), "after %q", step[0])
			}
		})
	}
}

func show(l *line[string]) string {
	var words []string
	for k := range l.holders.all() {
		words = append(words, k.req.Label)
	}
	words = append(words, "|")
	for k := range l.waiters.all() {
		words = append(words, k.req.Label)
	}
	return strings.Join(words, " ")
}
