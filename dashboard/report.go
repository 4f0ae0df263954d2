package dashboard

import (
	"time"

	"github.com/keylock/keylock"
)

// The JSON field names here are released API: add to them, but never change one.

type report struct {
	Title        string      `json:"title"`
	Taken        *time.Time  `json:"taken"`
	Stats        stats       `json:"stats"`
	Busiest      []keyReport `json:"busiest"`
	KeysNotShown int         `json:"keys_not_shown"`
	Oldest       []keyReport `json:"oldest"`
	Lookup       *keyReport  `json:"lookup,omitempty"`

	Groups           []group `json:"groups,omitempty"`
	FreshForSeconds  float64 `json:"fresh_for_seconds,omitempty"`
	ClosedForSeconds float64 `json:"closed_for_seconds,omitempty"`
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

	FailedWaitTime    histogram `json:"failed_wait_time"`
	OldestHoldSeconds float64   `json:"oldest_hold_seconds"`
	OldestWaitSeconds float64   `json:"oldest_wait_seconds"`
	Pending           int       `json:"pending"`
	Lost              uint64    `json:"lost"`

	OldestActiveHoldSeconds float64 `json:"oldest_active_hold_seconds,omitempty"`
	Groups                  *group  `json:"groups,omitempty"`
}

type group struct {
	Name        string `json:"name"`
	Workers     int    `json:"workers"`
	Backlog     int    `json:"backlog"`
	InLine      int    `json:"in_line"`
	Ready       int    `json:"ready"`
	Running     int    `json:"running"`
	Retrying    int    `json:"retrying"`
	Checkpoints int    `json:"checkpoints"`
	Blocked     int    `json:"blocked"`

	OldestTaskSeconds        float64 `json:"oldest_task_seconds"`
	OldestRunningSeconds     float64 `json:"oldest_running_seconds"`
	CheckpointRunningSeconds float64 `json:"checkpoint_running_seconds"`

	Succeeded uint64    `json:"succeeded"`
	Failed    uint64    `json:"failed"`
	Retried   uint64    `json:"retried"`
	Dropped   uint64    `json:"dropped"`
	QueueTime histogram `json:"queue_time"`
	RunTime   histogram `json:"run_time"`
}

func newGroup(g *keylock.GroupStats) group {
	return group{
		plain(g.Name), g.Workers, g.Backlog, g.InLine, g.Ready, g.Running, g.Retrying, g.Checkpoints, g.Blocked,
		g.OldestTask.Seconds(), g.OldestRunning.Seconds(), g.CheckpointRunning.Seconds(),
		g.Succeeded, g.Failed, g.Retried, g.Dropped, newHistogram(g.QueueTime), newHistogram(g.RunTime),
	}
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
	Literal    string   `json:"literal"`
	ID         string   `json:"id"`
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
	Priority   int     `json:"priority,omitempty"`
	Record     string  `json:"record,omitempty"`
	AtLeast    bool    `json:"at_least,omitempty"`
	Task       string  `json:"task,omitempty"`
	Group      string  `json:"group,omitempty"`
}

func newReport[K comparable](title string, snap keylock.Snapshot[K], names namer[K]) report {
	list := func(infos []keylock.KeyInfo[K]) []keyReport {
		keys := make([]keyReport, len(infos))
		for i, info := range infos {
			keys[i] = newKeyReport(info, snap.Taken, names)
		}
		return keys
	}
	s := snap.Stats
	r := report{
		Title: title,
		Stats: stats{
			s.Keys, s.Holders, s.Waiters, s.IdleKeys,
			s.Granted, s.Contended, s.TimedOut, s.Canceled, s.Rejected, s.Evicted,
			newHistogram(s.WaitTime), newHistogram(s.HoldTime), newHistogram(s.FailedWaitTime),
			s.OldestHold.Seconds(), s.OldestWait.Seconds(), s.Pending, s.Lost,
			s.OldestActiveHold.Seconds(), nil,
		},
		Busiest:      list(snap.Busiest),
		KeysNotShown: max(0, snap.Keys-len(snap.Busiest)),
		Oldest:       list(snap.Oldest),

		Groups:           make([]group, len(snap.Groups)),
		FreshForSeconds:  snap.FreshFor.Seconds(),
		ClosedForSeconds: max(0, time.Until(snap.ClosedUntil).Seconds()),
	}
	if snap.FreshFor == 0 { // a source of the program's own may not set snap.Keys
		r.KeysNotShown = max(0, s.Keys-len(snap.Busiest))
	}
	if s.Groups.RunTime.Buckets != nil { // there has been a group
		sum := newGroup(&s.Groups)
		r.Stats.Groups = &sum
	}
	for i := range snap.Groups {
		r.Groups[i] = newGroup(&snap.Groups[i])
	}
	if !snap.Taken.IsZero() {
		r.Taken = &snap.Taken
	}
	return r
}

func newKeyReport[K comparable](k keylock.KeyInfo[K], now time.Time, names namer[K]) keyReport {
	text, id := names.name(k.Key)
	return keyReport{
		plain(text), literal(text), id, k.Permits, k.Available, k.NumHolders, k.NumWaiters,
		newTickets(k.Holders, now), newTickets(k.Waiters, now),
	}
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
		tickets[i] = ticket{
			plain(info.Label), mode, info.Weight, max(0, now.Sub(info.Since).Seconds()), info.Priority, info.Record,
			info.AtLeast, info.Task.String(), plain(info.Group),
		}
	}
	return tickets
}
