package etcdlock

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/keylock/keylock"
)

func stored(value string) *record {
	return decode(&mvccpb.KeyValue{Key: []byte("/p/#/q/x"), Value: []byte(value), CreateRevision: 10, ModRevision: 10})
}

// Every later release must read these, so never edit them.
func TestFormatVersion1(t *testing.T) {
	assert.Equal(t, "/p/#/q/00000000000000ff/0000000000000010", recordPath("/p", 255, 16))
	assert.Equal(t, "/p/#/c/00000000000000ff", counterPath("/p", 255))
	for _, golden := range []struct {
		value  string
		req    keylock.Request
		claims []claim
		index  int
		token  int64
	}{
		{
			`{"v":1,"index":0,"mode":"weighted","weight":2,"keys":[{"key":"acct01","permits":3}],"name":"web:7","label":"pay \"é\""}`,
			keylock.Request{Weight: 2, Label: `pay "é"`}, []claim{{"acct01", 3}}, 0, 1280,
		},
		{
			`{"v":1,"index":126,"mode":"shared","weight":0,"keys":[{"key":"","permits":1},{"key":"a%2Fb%20%25+%FF%00","permits":2}],"name":"web:7","label":""}`,
			keylock.Request{Shared: true}, []claim{{"", 1}, {"a/b %+\xff\x00", 2}}, 126, 1406,
		},
		{
			`{"v":1,"index":1,"mode":"exclusive","weight":0,"keys":[{"key":"k","permits":1}],"name":"web:7","label":""}`,
			keylock.Request{Exclusive: true}, []claim{{"k", 1}}, 1, 1281,
		},
	} {
		assert.Equal(t, golden.value, withIndex(encode(golden.req, golden.claims, "web:7"), golden.index))
		r := stored(golden.value)
		require.NoError(t, r.unreadable)
		assert.Equal(t, []any{golden.req, golden.claims, "web:7", golden.token}, []any{r.Request, r.claims, r.name, r.token})
	}
}

func TestUnknownFieldsAreIgnored(t *testing.T) {
	require.NoError(t, stored(`{"v":1,"mode":"shared","keys":[{"key":"k","permits":1,"x":1}],"later":true}`).unreadable)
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
		require.ErrorContains(t, r.unreadable, why, value)
		require.ErrorContains(t, r.unreadable, "/p/#/q/x")
		assert.Empty(t, r.claims)
	}
}
