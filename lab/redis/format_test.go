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
	"state": `{"era":"1700000000000000","ttl":15000,"todo":{},"busy":{"1":{"first":"K:a%2Fb","last":"K:a%2Fb"}},` +
		`"leases":{"15000":{"first":"L:x","last":"L:x","due":9999999999999}}}`,
	"heads":   `{"token":"9000000000000002","first":"P:x:1:0","last":"P:x:1:1","n":2}`,
	"L:x":     `{"name":"web%207","channel":"{test}:c","ttl":"15000","ends":9999999999999,"batch":1,"seq":2,"logged":0,"swept":0,"first":"P:x:1:0","last":"P:x:2:0"}`,
	"K:a%2Fb": `{"first":"P:x:1:0","last":"P:x:2:0","n":2,"waiter":"P:x:2:0","holders":1,"taken":2,"mode":"weighted","limits":{"3":1},"size":"1"}`,
	"K:alone": `P:x:1:1`,
	"P:x:1:0": `{"claims":2,"line":"K:a%2Fb","token":"9000000000000001","since":"1700000000000","mode":"weighted","weight":2,"permits":3,` +
		`"label":"pay","next":"P:x:2:0","rn":"P:x:2:0","an":"P:x:1:1"}`,
	"P:x:1:1": `{"line":"K:alone","token":"9000000000000001","since":"1700000000000","ap":"P:x:1:0"}`,
	"P:x:2:0": `{"line":"K:a%2Fb","token":"9000000000000002","since":"1700000000000","mode":"shared","weight":0,"permits":3,` +
		`"waits":true,"prev":"P:x:1:0","rp":"P:x:1:0"}`,
}

func TestVersion1IsServedAndDocumented(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	require.NoError(t, s.Admin.HSet(t.Context(), s.hash(), version1).Err())
	c := s.quick()
	info := c.Inspect("a/b")
	assert.Equal(t, []any{3, 1, "web 7: pay", 2, true}, []any{info.Permits, info.Available, info.Holders[0].Label, info.Holders[0].Weight, info.Waiters[0].Shared})
	alone := c.Snapshot(2).Oldest[1]
	assert.Equal(t, []any{"alone", 1, 0, "web 7: pay"}, []any{alone.Key, alone.Permits, alone.Available, alone.Holders[0].Label})
	granted := queue(t, c, "a/b")
	s.do("HSET", s.hash(), "evict", "x:1")
	assert.True(t, c.Inspect("a/b").Holders[0].Shared)
	assert.Equal(t, 1, keylock.Must(c.Count(t.Context())))

	for field, value := range s.Admin.HGetAll(t.Context(), s.hash()).Val() {
		var node map[string]json.RawMessage
		_ = json.Unmarshal([]byte(value), &node) // some fields are plain text
		for name := range node {
			assert.True(t, strings.Contains(manual(), "`"+name+"`"), "%s of %s is not documented", name, field)
		}
	}
	s.do("HSET", s.hash(), "evict", "x:2")
	c.Inspect("a/b")
	assert.EqualValues(t, 9000000000000003, granted().Token())
}
