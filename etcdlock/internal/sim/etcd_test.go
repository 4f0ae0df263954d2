package sim

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keylock/keylock/cluster/store"
	"github.com/keylock/keylock/etcdlock/internal/view"
)

// An etcd is a model of one.
type etcd struct {
	*world
	records   map[string]view.Entry
	counters  map[int64]view.Counter
	leases    map[int64]time.Time // when each runs out
	lastLease int64
	history   []revision // by number
	compacted int64
	watches   []*watch
}

type revision struct {
	changes []view.Entry // with no Value, a delete
	whole   bool         // of the first release, whose batches do not say where they end
}

func newEtcd(w *world) etcd {
	return etcd{
		world: w, history: make([]revision, 2),
		records: map[string]view.Entry{}, counters: map[int64]view.Counter{}, leases: map[int64]time.Time{},
	}
}

func (s *etcd) revision() int64 { return int64(len(s.history) - 1) }

func (s *etcd) commit(r revision) {
	s.history = append(s.history, r)
	for _, e := range r.changes {
		if e.Value != nil {
			s.logf("etcd r%d puts %s %s", s.revision(), short(e.Path), e.Value)
			s.records[e.Path] = e
		} else {
			s.logf("etcd r%d deletes %s", s.revision(), short(e.Path))
			delete(s.records, e.Path)
			s.deletedAt[e.Path] = s.now
		}
	}
	for _, w := range s.watches {
		w.wake()
	}
}

func short(path string) string {
	lease, seq, _ := strings.Cut(strings.TrimPrefix(path, prefix.Records()), "/")
	return strings.TrimLeft(lease, "0") + "/" + strings.TrimLeft(seq, "0")
}

func (s *etcd) census(counted bool) view.Census {
	c := view.Census{Revision: s.revision(), Batches: map[int64]int64{}, Records: view.Uncounted}
	for lease, counter := range s.counters {
		c.Batches[lease] = counter.Batches
	}
	if counted {
		c.Records = int64(len(s.records))
	}
	return c
}

type receipt struct {
	applied bool
	found   view.Counter
	census  view.Census
}

func (s *etcd) write(b view.Txn, values [][]byte, whole bool) (receipt, *store.Failure) {
	if s.faults&smallTxns != 0 && len(b.Deletes)+len(b.Puts) > 3 {
		return receipt{}, tooMany
	}
	if len(b.Puts) > 0 {
		if s.strikes(refusals, 30) {
			return receipt{}, noSpace
		} else if found := s.counters[b.Lease]; found.Batches != b.After {
			return receipt{found: found, census: s.census(false)}, nil
		} else if _, lives := s.leases[b.Lease]; !lives {
			return receipt{}, leaseGone
		}
		s.counters[b.Lease] = view.Counter{Batches: b.After + 1, LastSeq: b.Puts[len(b.Puts)-1].Seq}
	}
	r, next := revision{whole: whole}, s.revision()+1
	for i, id := range b.Deletes {
		if _, exists := s.records[prefix.Record(id)]; exists && !slices.Contains(b.Deletes[:i], id) {
			r.changes = append(r.changes, view.Entry{Path: prefix.Record(id)})
		}
	}
	for i, put := range b.Puts {
		path := prefix.Record(store.ID{Lease: b.Lease, Seq: put.Seq})
		if s.tokens[path] != 0 {
			s.fail("record %s is put twice", short(path))
		}
		s.tokens[path] = next*128 + int64(i)
		r.changes = append(r.changes, view.Entry{Path: path, Value: values[i], Created: next, Changed: next})
	}
	if len(r.changes) > 0 {
		s.commit(r)
	}
	if len(b.Puts) > 0 && s.strikes(refusals, 30) {
		return receipt{}, noSpace
	}
	return receipt{applied: true, census: s.census(false)}, nil
}

func (s *etcd) grant() int64 {
	s.lastLease++
	s.leases[s.lastLease] = s.now
	s.renew(s.lastLease)
	return s.lastLease
}

func (s *etcd) renew(lease int64) *store.Failure {
	if _, lives := s.leases[lease]; !lives {
		return leaseGone
	}
	s.leases[lease] = s.now.Add(granted)
	s.after(granted, func() {
		if s.leases[lease].Equal(s.now) {
			s.endLease(lease, "runs out")
		}
	})
	return nil
}

func (s *etcd) timeToLive(lease int64) int64 {
	if end, lives := s.leases[lease]; lives {
		return int64(end.Sub(s.now) / time.Second)
	}
	return -1
}

const byHand = "is revoked by hand"

func (s *etcd) endLease(lease int64, how string) {
	s.logf("lease %x %s", lease, how)
	delete(s.leases, lease)
	delete(s.counters, lease)
	var r revision
	for _, path := range slices.Sorted(maps.Keys(s.records)) {
		if path[:len(path)-16] == prefix.Record(store.ID{Lease: lease})[:len(path)-16] {
			r.changes, s.robbed[path] = append(r.changes, view.Entry{Path: path}), how == byHand
		}
	}
	s.commit(r)
}

func (s *etcd) evict(path string) {
	s.logf("record %s is deleted by hand", short(path))
	s.robbed[path] = true
	s.commit(revision{changes: []view.Entry{{Path: path}}})
}

// compact follows a write under another prefix.
func (s *etcd) compact() {
	s.commit(revision{})
	s.compacted = s.revision()
	s.logf("etcd compacts up to r%d", s.compacted)
}

// A watch passes the store's history to one session of a process, in order.
type watch struct {
	p       *process
	session int
	next    int64
	awake   bool // a delivery is on its way, or none ever will be
}

func (w *watch) wake() {
	if !w.awake {
		w.awake = true
		lag := 10 * time.Millisecond
		if w.p.strikes(delays, 30) {
			lag = beat
		}
		w.p.at(later(w.p.cutUntil, w.p.now.Add(w.p.upTo(lag))), w.deliver)
	}
}

func (w *watch) deliver() {
	p, s := w.p, &w.p.etcd
	if p.strikes(deafness, 100) {
		p.logf("%s's watch falls silent", p.name)
		return
	} else if w.next < s.compacted && !p.strikes(skips, 2) {
		p.follower.post(func() { p.view.Broke(w.session, compacted) })
		return
	}
	var changes []view.Change
	for w.next = max(w.next, s.compacted); w.next <= s.revision(); w.next++ {
		r, skipAll := s.history[w.next], p.strikes(skips, 60)
		for _, e := range r.changes {
			if skipAll || !r.whole && p.strikes(skips, 30) {
				p.logf("%s's watch skips %s at r%d", p.name, short(e.Path), w.next)
			} else if e.Value == nil {
				changes = append(changes, view.Change{Path: e.Path, Revision: w.next})
			} else {
				changes = append(changes, view.Change{Path: e.Path, Revision: w.next, Record: prefix.Decode(e)})
			}
		}
	}
	if w.awake = false; len(changes) > 0 {
		p.follower.post(func() { p.view.Changed(w.session, changes) })
	}
}
