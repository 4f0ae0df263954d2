package redis

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
)

func manual() string { return string(keylock.Must(os.ReadFile("../../docs/redis.md"))) }

// documented returns the command of the manual that begins so.
func documented(t *testing.T, start string) string {
	command := regexp.MustCompile("(?m)^" + start + ".*").FindString(manual())
	require.NotEmpty(t, command)
	return command
}

// Every later release must serve this hash. Its lease runs out in the year 2286.
var version1 = map[string]string{
	"format": `1`,
	"state": `{"era":"1700000000000000","ttl":15000,"token":"9000000000000002","todo":{},"lines":{"first":"K:a%2Fb","last":"K:a%2Fb","n":1},` +
		`"busy":{"1":{"first":"K:a%2Fb","last":"K:a%2Fb","n":1}},"leases":{"15000":{"first":"L:x","last":"L:x","n":1,"due":9999999999999}}}`,
	"L:x":     `{"name":"web%207","channel":"{test}:c","ttl":"15000","ends":9999999999999,"batch":1,"seq":2,"logged":0,"swept":0,"first":"P:x:1:0","last":"P:x:2:0","n":2}`,
	"K:a%2Fb": `{"first":"P:x:1:0","last":"P:x:2:0","n":2,"waiter":"P:x:2:0","holders":1,"taken":2,"mode":"weighted","limits":{"3":1},"size":"1"}`,
	"P:x:1:0": `{"lease":"x","seq":1,"claim":0,"claims":1,"line":"K:a%2Fb","token":"9000000000000001","since":1700000000000,"mode":"weighted","weight":2,"permits":3,` +
		`"holds":true,"label":"pay","next":"P:x:2:0","rn":"P:x:2:0"}`,
	"P:x:2:0": `{"lease":"x","seq":2,"claim":0,"claims":1,"line":"K:a%2Fb","token":"9000000000000002","since":1700000000000,"mode":"shared","weight":0,"permits":3,` +
		`"prev":"P:x:1:0","rp":"P:x:1:0"}`,
}

func TestVersion1IsServedAndDocumented(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	require.NoError(t, s.Admin.HSet(t.Context(), s.hash(), version1).Err())
	c := s.quick()
	info := c.Inspect("a/b")
	assert.Equal(t, []any{3, 1, "web 7: pay", 2, true}, []any{info.Permits, info.Available, info.Holders[0].Label, info.Holders[0].Weight, info.Waiters[0].Shared})
	granted := queue(t, c, "a/b")
	s.do("HSET", s.hash(), "evict", "x:1")
	assert.True(t, c.Inspect("a/b").Holders[0].Shared)

	for field, value := range s.Admin.HGetAll(t.Context(), s.hash()).Val() {
		var node map[string]json.RawMessage
		_ = json.Unmarshal([]byte(value), &node) // the format is a number
		for name := range node {
			assert.True(t, strings.Contains(manual(), "`"+name+"`"), "%s of %s is not documented", name, field)
		}
	}
	s.do("HSET", s.hash(), "evict", "x:2")
	c.Inspect("a/b")
	assert.EqualValues(t, 9000000000000003, granted().Token())
}
