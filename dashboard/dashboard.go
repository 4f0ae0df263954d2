// Package dashboard serves a live page that shows who holds each key and who waits.
//
//	mux.Handle("/debug/keylock", dashboard.Handler(locks, dashboard.Config[string]{}))
//
// Like net/http/pprof it has no login, and it shows keys and labels: mount it behind
// the program's own, and hide keys with [Config.FormatKey]. With ?format=json it
// serves the same data as JSON, whose fields docs/monitoring.md lists.
package dashboard

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	_ "embed" // for the page
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"

	"github.com/keylock/keylock"
)

// Source is a coordinator, in process or on etcd.
type Source[K comparable] interface {
	Snapshot(maxKeys int) keylock.Snapshot[K]
}

// Config sets up a [Handler].
type Config[K comparable] struct {
	Title     string         // "" means "keylock"
	FormatKey func(K) string // to shorten or hide keys; nil means fmt.Sprint
	MaxKeys   int            // how many keys to list; 0 means 50 at present, and negative none
}

const defaultMaxKeys = 50

var (
	//go:embed assets/page.html
	pageHTML string
	//go:embed assets/page.css
	pageCSS string
	//go:embed assets/page.js
	pageJS string

	// Style and script are inline, so that the page needs one route under any path.
	page   = template.Must(template.New("page").Parse(pageHTML))
	policy = fmt.Sprintf("default-src 'none'; script-src %s; style-src %s; connect-src 'self'; img-src data:; "+
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
		hashSource(pageJS), hashSource(pageCSS))
)

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// Handler returns the dashboard of src. It works under any path, changes nothing,
// answers only GET and HEAD, and registers itself nowhere. It panics if src is nil.
func Handler[K comparable](src Source[K], cfg Config[K]) http.Handler {
	if src == nil {
		panic("dashboard: src is nil")
	}
	cfg.Title = plain(cmp.Or(cfg.Title, "keylock"))
	cfg.MaxKeys = cmp.Or(cfg.MaxKeys, defaultMaxKeys)
	if cfg.FormatKey == nil {
		cfg.FormatKey = func(key K) string { return fmt.Sprint(key) }
	}
	return &handler[K]{src, cfg}
}

type handler[K comparable] struct {
	src Source[K]
	cfg Config[K]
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

	var body bytes.Buffer
	var err error
	switch format := r.URL.Query().Get("format"); format {
	case "", "html":
		header.Set("Content-Type", "text/html; charset=utf-8")
		err = page.Execute(&body, struct {
			Title         string
			Style, Script template.HTML
		}{h.cfg.Title, template.HTML("<style>" + pageCSS + "</style>"), template.HTML("<script>" + pageJS + "</script>")})
	case "json":
		header.Set("Content-Type", "application/json")
		err = json.NewEncoder(&body).Encode(newReport(h.src.Snapshot(h.cfg.MaxKeys), h.cfg))
	default:
		http.Error(w, fmt.Sprintf("unknown format %.40q: want html or json", format), http.StatusBadRequest)
		return
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	} else if r.Method == http.MethodGet {
		_, _ = body.WriteTo(w) // it fails only if the client has gone
	}
}
