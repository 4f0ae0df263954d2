package main

import (
	"bytes"
	"fmt"
	"html"
	"slices"
)

// chart draws keylock's time over its peer's for each row that has a nearest one.
func chart(rows []*row) []byte {
	rows = slices.DeleteFunc(slices.Clone(rows), func(r *row) bool { return !r.hasNearest() })
	const left, width, top, step = 330.0, 400.0, 56, 40
	longest := 1.0
	for _, r := range rows {
		longest = max(longest, r.ratio(r.cell(r.nearest)).Center)
	}
	x := func(ratio float64) float64 { return left + width*ratio/longest }
	bottom := top + step*len(rows)

	var b bytes.Buffer
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 790 %d" font-family="sans-serif" font-size="12" fill="#1b2230">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="16" y="28" font-size="15" font-weight="bold">keylock's time over its peer's (shorter is better)</text>
<path d="M%.1f %dV%d" stroke="#8a93a3" stroke-dasharray="3"/><text x="%.1f" y="%d" text-anchor="middle" fill="#5a6475">as fast as the peer</text>
`, bottom+32, x(1), top-8, bottom, x(1), bottom+16)
	for i, r := range rows {
		ratio, y, colour := r.ratio(r.cell(r.nearest)).Center, top+step*i, "#1565c0"
		if ratio > 1 {
			colour = "#c76a00"
		}
		fmt.Fprintf(&b, `<text x="%.0f" y="%d" text-anchor="end">%s</text><text x="%.0f" y="%d" text-anchor="end" fill="#5a6475">against %s</text>
<rect x="%.0f" y="%d" width="%.1f" height="22" fill="%s"/><text x="%.1f" y="%d">%.2f</text>
`, left-10, y+9, html.EscapeString(r.name), left-10, y+23, html.EscapeString(r.nearest),
			left, y, x(ratio)-left, colour, x(ratio)+8, y+15, ratio)
	}
	b.WriteString("</svg>\n")
	return b.Bytes()
}
