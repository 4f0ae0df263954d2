package view

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/cluster/store"
)

func stored(value string) *Record {
	return Prefix("/p").Decode(Entry{Path: "/p/#/q/x", Value: []byte(value), Created: 10, Changed: 10})
}

// Every later release must read these, so never edit them.
func TestFormatVersion1(t *testing.T) {
	assert.Equal(t, "/p/#/q/00000000000000ff/0000000000000010", Prefix("/p").Record(store.ID{Lease: 255, Seq: 16}))
	assert.Equal(t, "/p/#/c/00000000000000ff", Prefix("/p").Counter(255))
	for _, golden := range []struct {
		value  string
		req    keylock.Request
		claims []store.Claim
		index  int
		token  int64
	}{
		{
			`{"v":1,"index":0,"mode":"weighted","weight":2,"keys":[{"key":"acct01","permits":3}],"name":"web:7","label":"pay \"é\""}`,
			keylock.Request{Weight: 2, Label: `pay "é"`}, []store.Claim{{Key: "acct01", Permits: 3}}, 0, 1280,
		},
		{
			`{"v":1,"index":126,"mode":"shared","weight":0,"keys":[{"key":"","permits":1},{"key":"a%2Fb%20%25+%FF%00","permits":2}],"name":"web:7","label":""}`,
			keylock.Request{Shared: true}, []store.Claim{{Key: "", Permits: 1}, {Key: "a/b %+\xff\x00", Permits: 2}}, 126, 1406,
		},
		{
			`{"v":1,"index":1,"mode":"exclusive","weight":0,"keys":[{"key":"k","permits":1}],"name":"web:7","label":""}`,
			keylock.Request{Exclusive: true}, []store.Claim{{Key: "k", Permits: 1}}, 1, 1281,
		},
	} {
		puts := make([]store.Request, golden.index+1)
		puts[golden.index] = store.Request{Request: golden.req, Claims: golden.claims}
		assert.Equal(t, golden.value, string(Encode(puts, golden.index, "web:7")))
		r := stored(golden.value)
		require.NoError(t, r.Unreadable)
		assert.Equal(t, []any{golden.req, golden.claims, "web:7", golden.token}, []any{r.Request, r.Claims, r.name, r.token()})
	}
}

func TestRecordSaysWhetherMoreFollowInItsBatch(t *testing.T) {
	const golden = `{"v":1,"index":0,"mode":"shared","weight":0,"keys":[{"key":"k","permits":1}],"name":"","label":"","more":true}`
	r := store.Request{Request: keylock.Request{Shared: true}, Claims: []store.Claim{{Key: "k", Permits: 1}}}
	assert.Equal(t, golden, string(Encode([]store.Request{r, r}, 0, "")))
	assert.True(t, stored(golden).more)
}

func TestUnknownFieldsAreIgnored(t *testing.T) {
	require.NoError(t, stored(`{"v":1,"mode":"shared","keys":[{"key":"k","permits":1,"x":1}],"later":true}`).Unreadable)
}

func TestUnreadableRecordsSayWhy(t *testing.T) {
	for value, why := range map[string]string{
		``:                       "unexpected end",
		`hello`:                  "invalid character",
		`{}`:                     "missing",
		`{"keys":"other","v":2}`: "version 2",
		`{"v":1,"index":128,"mode":"shared","keys":[{"key":"k","permits":1}]}`:             "out of range",
		`{"v":1,"mode":"urgent","weight":1,"keys":[{"key":"k","permits":1}]}`:              `mode "urgent"`,
		`{"v":1,"mode":"weighted","weight":-1,"keys":[{"key":"k","permits":1}]}`:           "weight -1",
		`{"v":1,"mode":"weighted","weight":2,"keys":[{"key":"k","permits":1}]}`:            "key 0",
		`{"v":1,"mode":"shared","keys":[{"key":"%","permits":1}]}`:                         "key 0",
		`{"v":1,"mode":"shared","keys":[{"key":"k","permits":1},{"key":"k","permits":1}]}`: "key 1",
	} {
		r := stored(value)
		require.ErrorContains(t, r.Unreadable, why, value)
		require.ErrorContains(t, r.Unreadable, "/p/#/q/x")
		assert.Empty(t, r.Claims)
	}
}
