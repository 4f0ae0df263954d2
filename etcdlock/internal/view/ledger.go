package view

import (
	"maps"
	"slices"
)

// A Census is etcd's own word on a prefix, at one revision.
type Census struct {
	Revision int64
	Batches  map[int64]int64 // by lease: the version of each counter that exists
	Records  int64           // how many; Uncounted if etcd was not asked
}

// Uncounted stands for a number of records that was not worth its cost.
const Uncounted = -1

// A ledger is the census that the watch's events add up to.
type ledger struct {
	Census
	trail []step // the latest revisions, to be undone for a census that they overtook
}

type step struct {
	revision int64
	lease    int64 // whose batch it was; 0 for none
	records  int64 // added, less deleted
}

// note takes the changes of one revision, and how many records the view then has.
// Counting the events would not do: the delete of a skipped put would hide a skipped delete.
func (l *ledger) note(changes []Change, records int64) {
	s := step{revision: changes[0].Revision, records: records - l.Records}
	var puts int
	var last *Record
	for _, c := range changes {
		if c.Record != nil && c.Record.created == c.Record.changed {
			puts, last = puts+1, c.Record
		}
	}
	// A batch counts as seen only if it is whole. An unreadable one stops those behind it anyway.
	if last != nil && (last.Unreadable != nil || last.index == puts-1 && !last.more) {
		s.lease = last.ID.Lease
		l.Batches[s.lease]++
	}
	l.Revision, l.Records, l.trail = s.revision, records, append(l.trail, s)
}

// at returns the ledger as it stood at revision, or stands now if that is earlier.
func (l *ledger) at(revision int64) Census {
	c := l.Census
	if revision < l.Revision {
		c.Batches = maps.Clone(c.Batches)
		for _, s := range slices.Backward(l.trail) {
			if s.revision <= revision {
				break
			}
			c.Batches[s.lease]--
			c.Records -= s.records
		}
	}
	return c
}

// sawBatches reports whether every batch that c counts was seen. A lease with no
// counter has ended, and its records with it, so what was missed of it is no matter.
func (l *ledger) sawBatches(c Census) bool {
	seen := l.at(c.Revision).Batches
	for lease, n := range c.Batches {
		if seen[lease] != n {
			return false
		}
	}
	for lease, n := range l.Batches {
		if _, lives := c.Batches[lease]; !lives && seen[lease] == n {
			delete(l.Batches, lease)
		}
	}
	return true
}

// forget drops the steps that no census still to come can be behind.
func (l *ledger) forget(upTo int64) {
	for len(l.trail) > 0 && l.trail[0].revision <= upTo {
		l.trail = l.trail[1:]
	}
}
