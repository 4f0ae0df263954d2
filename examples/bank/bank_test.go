package main

import (
	"bufio"
	"context"
	"io"
	"log"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/keylock/keylock"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func contents(t *testing.T, s store) map[string]int64 {
	t.Helper()
	all := map[string]int64{}
	for _, name := range keylock.Must(s.names()) {
		all[name] = keylock.Must(s.read(name))
	}
	require.Len(t, keylock.Must(os.ReadDir(s.dir)), len(all), "stray files")
	return all
}

func TestRoutes(t *testing.T) {
	locks := keylock.Must(keylock.New(keylock.Config[string]{Explain: true}))
	var logged strings.Builder
	b := &bank{store: store{t.TempDir()}, locks: locks, log: log.New(&logged, "", 0)}
	before := map[string]int64{"a": 10, "b": 0, "full": math.MaxInt64, "held": 10}
	for name, balance := range before {
		require.NoError(t, b.store.write(name, balance))
	}
	call := func(method, path, body string) (int, string) {
		w := httptest.NewRecorder()
		b.routes().ServeHTTP(w, httptest.NewRequest(method, path, strings.NewReader(body)))
		return w.Code, w.Body.String()
	}
	hold := keylock.Must(locks.TryLock("held", keylock.Label("an audit")))

	for _, tc := range []struct {
		body   string
		status int
		cause  string
	}{
		{``, 400, "must be JSON"},
		{`from=a&to=b`, 400, "must be JSON"},
		{`{"from":"a","to":"b","amount":1}}`, 400, "goes on"},
		{`{"from":"a","to":"b","amount":1,"memo":""}`, 400, `unknown field "memo"`},
		{`{"from":"a","to":"b","amount":1.5}`, 400, "amount"},
		{`{"from":"a","to":"b","amount":"1"}`, 400, "amount"},
		{`{"from":"a","to":"b","amount":-1}`, 400, "amount is -1"},
		{`{"from":"a","to":"b"}`, 400, "amount is 0"},
		{`{"from":"../a","to":"b","amount":1}`, 400, `from is "../a"`},
		{`{"from":"a","to":"B","amount":1}`, 400, `to is "B"`},
		{`{"from":"a","to":"a","amount":1}`, 400, "same account"},
		{`{"from":"` + strings.Repeat("a", maxBody), 400, "too large"},
		{`{"from":"a","to":"c","amount":1}`, 404, "no such account: c"},
		{`{"from":"a","to":"b","amount":11}`, 409, "a has 10"},
		{`{"from":"a","to":"full","amount":1}`, 409, "cannot hold"},
		{`{"from":"a","to":"held","amount":1}`, 503, "timed out"},
	} {
		status, answer := call("POST", "/transfer", tc.body)
		assert.Equal(t, tc.status, status, tc.body)
		assert.Contains(t, answer, tc.cause)
		assert.NotContains(t, answer, "audit")
	}
	assert.Regexp(t, `^503 for POST /transfer: .*"held".* held by "an audit".*\n$`, logged.String())
	assert.Equal(t, before, contents(t, b.store))
	hold.Release()

	status, _ := call("POST", "/transfer", `{"from":"a","to":"b","amount":10}`+"\r\n")
	assert.Equal(t, 200, status)
	_, answer := call("GET", "/accounts", "")
	assert.JSONEq(t, `{"a":0,"b":10,"full":9223372036854775807,"held":10}`, answer)
	for path, want := range map[string]int{"/accounts/b": 200, "/accounts/c": 404, "/accounts/..%2Fb": 400} {
		status, _ := call("GET", path, "")
		assert.Equal(t, want, status, path)
	}
}

func TestComparisonBalancesUnderLocks(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), settings{timeout: time.Minute}, nil, &out))
	assert.Regexp(t, `one key for the bank +\+0 +1500 `, out.String())
	assert.Regexp(t, `a key per account +\+0 +1500 `, out.String())
}

// listen runs the bank until it prints a match of pattern, which it returns.
func listen(t *testing.T, s settings, pattern string) (match string, interrupt func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	result := make(chan error, 1)
	go func() { result <- run(ctx, s, nil, out); _ = out.Close() }()
	for lines := bufio.NewScanner(printed); match == "" && lines.Scan(); {
		match = regexp.MustCompile(pattern).FindString(lines.Text())
	}
	go func() { _, _ = io.Copy(io.Discard, printed) }()
	return match, func() error { cancel(); return <-result }
}

func TestA503IsLoggedWithItsReason(t *testing.T) {
	line, interrupt := listen(t, settings{listen: "127.0.0.1:0", load: true}, "503 for .*")
	assert.Regexp(t, `^503 for POST /transfer: .* key "acct\d+".* held by "move \d+ from acct`, line)
	require.NoError(t, interrupt())
}

func TestInterruptUnderLoadLosesNoMoney(t *testing.T) {
	s := settings{listen: "127.0.0.1:0", dir: t.TempDir(), load: true, timeout: time.Minute}
	url, interrupt := listen(t, s, `http://.*/debug/keylock`)
	for seen := false; !seen; { // until the dashboard shows a transfer
		resp, err := http.Get(url + "?format=json")
		require.NoError(t, err)
		seen = strings.Contains(string(keylock.Must(io.ReadAll(resp.Body))), " from acct")
		require.NoError(t, resp.Body.Close())
	}
	require.NoError(t, interrupt())

	var total int64
	for _, balance := range contents(t, store{s.dir}) {
		total += balance
	}
	assert.EqualValues(t, sampleAccounts*openingBalance, total)
}

func TestExistingAccountsAreKept(t *testing.T) {
	s := store{t.TempDir()}
	require.NoError(t, os.WriteFile(s.path("mine"), []byte(" 7\r\n"), 0o600))
	assert.Equal(t, map[string]int64{"mine": 7}, contents(t, keylock.Must(openStore(s.dir))))
}
