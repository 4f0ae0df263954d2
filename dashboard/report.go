package dashboard

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/keylock/keylock"
)

// The JSON field names here are released API: add to them, but never change one.

type report struct {
	Title        string      `json:"title"`
	Taken        *time.Time  `json:"taken"`
	Stats        stats       `json:"stats"`
	Busiest      []keyReport `json:"busiest"`
	KeysNotShown int         `json:"keys_not_shown"`
}

type stats struct {
	Keys      int       `json:"keys"`
	Holders   int       `json:"holders"`
	Waiters   int       `json:"waiters"`
	IdleKeys  int       `json:"idle_keys"`
	Granted   uint64    `json:"granted"`
	Contended uint64    `json:"contended"`
	TimedOut  uint64    `json:"timed_out"`
	Canceled  uint64    `json:"canceled"`
	Rejected  uint64    `json:"rejected"`
	Evicted   uint64    `json:"evicted"`
	WaitTime  histogram `json:"wait_time"`
	HoldTime  histogram `json:"hold_time"`
}

type histogram struct {
	Count      uint64   `json:"count"`
	SumSeconds float64  `json:"sum_seconds"`
	Buckets    []bucket `json:"buckets"`
}

type bucket struct {
	UpperBoundSeconds float64 `json:"upper_bound_seconds"`
	Count             uint64  `json:"count"`
}

type keyReport struct {
	Key        string   `json:"key"`
	Permits    int      `json:"permits"`
	Available  int      `json:"available"`
	NumHolders int      `json:"num_holders"`
	NumWaiters int      `json:"num_waiters"`
	Holders    []ticket `json:"holders"`
	Waiters    []ticket `json:"waiters"`
}

type ticket struct {
	Label      string  `json:"label"`
	Mode       string  `json:"mode"`
	Weight     int     `json:"weight"`
	AgeSeconds float64 `json:"age_seconds"`
}

func newReport[K comparable](snap keylock.Snapshot[K], cfg Config[K]) report {
	s := snap.Stats
	r := report{
		Title: cfg.Title,
		Stats: stats{
			s.Keys, s.Holders, s.Waiters, s.IdleKeys,
			s.Granted, s.Contended, s.TimedOut, s.Canceled, s.Rejected, s.Evicted,
			newHistogram(s.WaitTime), newHistogram(s.HoldTime),
		},
		Busiest:      []keyReport{},
		KeysNotShown: max(0, s.Keys-len(snap.Busiest)),
	}
	if !snap.Taken.IsZero() {
		r.Taken = &snap.Taken
	}
	for _, k := range snap.Busiest {
		r.Busiest = append(r.Busiest, keyReport{
			plain(cfg.FormatKey(k.Key)), k.Permits, k.Available, k.NumHolders, k.NumWaiters,
			newTickets(k.Holders, snap.Taken), newTickets(k.Waiters, snap.Taken),
		})
	}
	return r
}

func newHistogram(h keylock.Histogram) histogram {
	buckets := make([]bucket, len(h.Buckets))
	for i, b := range h.Buckets {
		buckets[i] = bucket{b.UpperBound.Seconds(), b.Count}
	}
	return histogram{h.Count, h.SumSeconds, buckets}
}

func newTickets(infos []keylock.TicketInfo, now time.Time) []ticket {
	tickets := make([]ticket, len(infos))
	for i, info := range infos {
		mode := "weighted"
		if info.Shared {
			mode = "shared"
		} else if info.Exclusive {
			mode = "exclusive"
		}
		tickets[i] = ticket{plain(info.Label), mode, info.Weight, max(0, now.Sub(info.Since).Seconds())}
	}
	return tickets
}

const maxText = 200

// plain shortens s and spells out what cannot be seen, as a Go string literal would.
// That includes the characters that reverse the text around them.
func plain(s string) string {
	var b strings.Builder
	for rest := s; rest != ""; {
		if b.Len() >= maxText {
			return fmt.Sprintf("%s… (%d bytes)", &b, len(s))
		}
		r, size := utf8.DecodeRuneInString(rest)
		char := rest[:size]
		if !unicode.IsPrint(r) || !utf8.ValidString(char) {
			char = strings.Trim(strconv.QuoteToASCII(char), `"`)
		}
		b.WriteString(char)
		rest = rest[size:]
	}
	return b.String()
}
