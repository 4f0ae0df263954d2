// Package dashboard serves a live page that shows who holds each key and who waits.
//
//	mux.Handle("/debug/keylock", dashboard.Handler(locks, dashboard.Config[string]{}))
//
// Like net/http/pprof it has no login, and it shows keys and labels: mount it behind
// the program's own, and hide keys with [Config.FormatKey]. With ?key=TEXT it looks
// up one key, and with ?format=json it serves the same data as JSON, whose fields
// docs/monitoring.md lists.
package dashboard

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/keylock/keylock"
)

// Source is a coordinator: in process, striped or on a cluster. Its keys can be looked up
// if it also has the method Inspect(K) keylock.KeyInfo[K].
type Source[K comparable] interface {
	Snapshot(maxKeys int) keylock.Snapshot[K]
}

// Config sets up a [Handler]. Its functions must be safe for concurrent use.
type Config[K comparable] struct {
	Title string // "" means "keylock"

	// FormatKey shortens or hides keys. nil means fmt.Sprint, but with a pointer shown as
	// its address. It runs while others hold the key, as a key's String method does, so
	// it must not read what the key guards.
	FormatKey func(K) string

	MaxKeys int // how many keys each list has; 0 means 50 at present, and negative none

	// ParseKey turns the text of a look-up into a key. Its error is shown to whoever
	// asked. Keys whose underlying type is a string or an integer need none, unless
	// FormatKey is set or MaxKeys is negative: a look-up tells whether a guess is
	// right, so where keys are hidden there is none without ParseKey.
	ParseKey func(string) (K, error)
}

const defaultMaxKeys = 50

// Handler returns the dashboard of src. It works under any path, changes nothing,
// answers only GET and HEAD, and registers itself nowhere. It panics if src is nil.
func Handler[K comparable](src Source[K], cfg Config[K]) http.Handler {
	if src == nil {
		panic("dashboard: src is nil")
	}
	return &handler[K]{
		src:     src,
		title:   plain(cmp.Or(cfg.Title, "keylock")),
		maxKeys: cmp.Or(cfg.MaxKeys, defaultMaxKeys),
		names:   newNamer(cfg.FormatKey),
		finder:  newFinder(src, cfg),
	}
}

type handler[K comparable] struct {
	src     Source[K]
	title   string
	maxKeys int
	names   namer[K]
	finder  finder[K]
}

func (h *handler[K]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the dashboard answers only GET and HEAD", http.StatusMethodNotAllowed)
		return
	}

	switch format := r.URL.Query().Get("format"); format {
	case "", "html":
		var body bytes.Buffer
		err := writePage(&body, h.title, h.finder.off == nil, h.names.exact && h.finder.builtIn)
		respond(w, r, "text/html; charset=utf-8", body.Bytes(), err)
	case "json":
		h.serveJSON(w, r)
	default:
		http.Error(w, fmt.Sprintf("unknown format %.40q: want html or json", format), http.StatusBadRequest)
	}
}

func (h *handler[K]) serveJSON(w http.ResponseWriter, r *http.Request) {
	key, asked, err := h.finder.keyIn(r.URL.RawQuery)
	if err != nil {
		http.Error(w, plain(err.Error()), http.StatusBadRequest)
		return
	}
	snap := h.src.Snapshot(h.maxKeys)
	report := newReport(h.title, snap, h.names)
	if asked {
		if snap.Taken.IsZero() { // every key would look free
			w.Header().Set("Retry-After", "1")
			http.Error(w, "the coordinator has not reached its store yet, so it cannot tell who holds the key", http.StatusServiceUnavailable)
			return
		}
		info := h.finder.inspect(key)
		if snap.FreshFor > 0 && info.Permits == 0 && info.NumWaiters == 0 {
			http.Error(w, "the store did not answer, or the key has no permits", http.StatusServiceUnavailable)
			return
		}
		found := newKeyReport(info, snap.Taken, h.names)
		report.Lookup = &found
	}
	body, err := json.Marshal(report)
	respond(w, r, "application/json", append(body, '\n'), err)
}

func respond(w http.ResponseWriter, r *http.Request, contentType string, body []byte, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", contentType)
	if r.Method == http.MethodGet {
		_, _ = w.Write(body) // it fails only if the client has gone
	}
}
