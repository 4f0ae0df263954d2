package dashboard

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"

	"github.com/keylock/keylock"
)

var (
	//go:embed assets
	assets embed.FS

	// Style and script are inline, so that the page needs one route under any path.
	page   = template.Must(template.New("page").Parse(join("page.html")))
	style  = join("page.css")
	script = `"use strict";` + join("dom.js", "text.js", "totals.js", "keys.js", "groups.js", "lookup.js", "server.js", "main.js")
	policy = fmt.Sprintf("default-src 'none'; script-src %s; style-src %s; connect-src 'self'; img-src data:; "+
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
		hashSource(script), hashSource(style))
)

func join(names ...string) (text string) {
	for _, name := range names {
		text += string(keylock.Must(assets.ReadFile("assets/" + name)))
	}
	return text
}

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// writePage writes the page. With links, a key's text as shown finds that key.
func writePage(w io.Writer, title string, lookup, links bool) error {
	return page.Execute(w, struct {
		Title         string
		Lookup, Links bool
		Style, Script template.HTML
	}{title, lookup, links, template.HTML("<style>" + style + "</style>"), template.HTML("<script>" + script + "</script>")})
}
