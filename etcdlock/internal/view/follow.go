package view

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/keylock/keylock/etcdlock/internal/rules"
)

// Effects is what a View asks for. No method may block or call the View back.
type Effects interface {
	// Follow ends the last session. It answers with Loaded and then any number of
	// Changed, until Broke.
	Follow(session int)
	// Audit answers with Audited or AuditFailed.
	Audit(patience time.Duration)
}

// A follower is the state of the view's bond with etcd.
type follower struct {
	wanted  bool
	phase   phase
	session int
	loads   rules.Retry
	refused bool // the last session; only a new request hastens the next

	ledger    ledger
	loaded    int64         // the revision of the last load
	confirmed int64         // up to here, the view lacks no record that exists
	checks    []check       // that wait for the watch, by revision
	heard     time.Time     // when the watch last spoke, or came to owe something
	writeTook time.Duration // the last; if etcd is slow, so may the watch be
	contact   time.Time     // when etcd last vouched for the view or added to it

	auditing  bool
	audits    rules.Retry
	nextAudit time.Time

	// How things stood when the calls under way were sent.
	auditFrom, writeFrom int64
	releasedBeforeWrite  int
	writeSent            time.Time
}

type phase uint8

const (
	adrift phase = iota
	loading
	watching
)

// A check is a census that the view has yet to match.
type check struct {
	Census
	stored   []*rules.Request // by then, so that the view must have their records
	released []*Record        // before it was asked for
}

var (
	skipped = &rules.Failure{Err: errors.New("the watch skipped events")}
	stalled = &rules.Failure{Err: errors.New("the watch fell silent")}
)

// Follow makes the view follow etcd from now on, and returns its last contact.
func (v *View) Follow() (contact time.Time) {
	v.wanted = true
	return v.contact
}

// Proceed is like [rules.Machine.Proceed].
func (v *View) Proceed() (wake time.Time) {
	m := v.rules
	if done, _ := m.Closed(); done {
		return time.Time{}
	}
	if v.phase == watching && len(v.checks) > 0 && m.Reached(v.heard.Add(max(m.Grace(), min(m.Beat(), 2*v.writeTook)))) {
		v.Broke(v.session, stalled)
	}
	v.wanted = v.wanted || m.Pending() > 0
	if v.phase == adrift && v.wanted && (v.refused && m.Pending() > 0 || m.Reached(v.loads.At)) {
		v.phase, v.refused = loading, false
		v.session++
		v.effects.Follow(v.session)
	}
	if !v.auditing {
		v.auditFrom = v.ledger.Revision
		if v.phase == watching && m.Reached(v.nextAudit) {
			v.auditing, v.nextAudit = true, m.Now().Add(m.Beat())
			v.effects.Audit(m.Patience(&v.audits))
		}
	}
	if !m.Writing() {
		for len(v.released) > 0 && !v.released[0].listed {
			v.released = v.released[1:]
		}
		v.writeFrom, v.releasedBeforeWrite, v.writeSent = v.ledger.Revision, len(v.released), m.Now()
	}
	v.ledger.forget(min(v.auditFrom, v.writeFrom))
	return m.Proceed(v.phase == watching)
}

// Loaded gives every record and counter at one revision.
func (v *View) Loaded(session int, c Census, records []*Record) {
	if session != v.session || v.phase != loading {
		return
	}
	now := v.rules.Now()
	v.phase, v.ledger, v.loaded, v.confirmed = watching, ledger{Census: c}, c.Revision, c.Revision
	v.heard, v.contact, v.nextAudit = now, now, now.Add(v.rules.Beat())
	v.replace(records)
	v.settle()
}

// Changed gives one response of the watch, in which etcd never splits a revision.
func (v *View) Changed(session int, changes []Change) {
	if session != v.session || v.phase != watching {
		return
	}
	if changes[0].Revision <= v.ledger.Revision {
		v.Broke(session, skipped)
		return
	}
	v.heard, v.contact = v.rules.Now(), v.rules.Now()
	start := 0
	for i, c := range changes {
		if v.remove(c.Path); c.Record != nil {
			v.add(c.Record)
		}
		if i+1 == len(changes) || changes[i+1].Revision != c.Revision {
			v.ledger.note(changes[start:i+1], int64(len(v.records)))
			start = i + 1
		}
	}
	v.settle()
}

// Broke says that a session's load or watch failed.
func (v *View) Broke(session int, f *rules.Failure) {
	if session != v.session || v.phase == adrift {
		return
	}
	v.phase, v.refused = adrift, f.Kind == rules.Final
	if v.rules.BackOff(&v.loads, f); v.refused {
		v.loads.At = v.rules.Now().Add(v.rules.Beat())
		v.rules.FailWaiters(f.Err)
	}
}

// Written is [rules.Machine.Written], with the census that a batch with puts took.
func (v *View) Written(applied bool, found rules.Counter, c Census) {
	v.writeTook = v.rules.Now().Sub(v.writeSent)
	stored := v.rules.Written(applied, found)
	if len(stored) == 0 {
		return
	}
	released := v.released[:v.releasedBeforeWrite]
	v.released = v.released[v.releasedBeforeWrite:]
	v.expect(check{c, stored, released})
}

// Audited answers Audit.
func (v *View) Audited(c Census) {
	v.auditing, v.audits = false, rules.Retry{}
	if c.Revision < v.auditFrom { // etcd was restored from a backup
		v.Broke(v.session, skipped)
	} else {
		v.expect(check{Census: c})
	}
}

// AuditFailed answers Audit.
func (v *View) AuditFailed(f *rules.Failure) {
	if v.auditing = false; f.Kind == rules.Final {
		v.Broke(v.session, f)
	} else {
		v.rules.BackOff(&v.audits, f)
		v.nextAudit = v.audits.At
	}
}

func (v *View) expect(c check) {
	if len(v.checks) == 0 {
		v.heard = v.rules.Now()
	}
	i, _ := slices.BinarySearchFunc(v.checks, c.Revision, func(c check, revision int64) int { return cmp.Compare(c.Revision, revision) })
	v.checks = slices.Insert(v.checks, i, c)
	if v.phase == watching {
		v.settle()
	}
}

// settle passes the checks that the view matches, and then decides. One that it does
// not match is a gap if the watch has come that far, and otherwise waits for the watch.
func (v *View) settle() {
	for ; len(v.checks) > 0 && v.matches(v.checks[0].Census); v.checks = v.checks[1:] {
		v.pass(v.checks[0])
	}
	v.decide()
	if len(v.checks) > 0 && v.checks[0].Revision <= v.ledger.Revision {
		v.Broke(v.session, skipped)
	}
}

func (v *View) matches(c Census) bool {
	if c.Revision <= v.loaded {
		return true
	}
	counted := c.Records == Uncounted || c.Records == v.ledger.at(c.Revision).Records
	return counted && (c.Revision <= v.confirmed || v.ledger.sawBatches(c))
}

func (v *View) pass(c check) {
	v.confirmed, v.contact = max(v.confirmed, c.Revision), v.rules.Now()
	if c.Revision > v.loaded || c.Records != Uncounted {
		v.loads = rules.Retry{} // the watch has proved itself
	}
	// A call sees the releases before it, even if their deletes are still queued. They
	// leave only now, when etcd has shown that the lease of those behind them outlived them.
	for _, r := range c.released {
		v.lines.remove(r)
	}
	for _, request := range c.stored {
		if request.Stage() == rules.Stored && v.own[request.ID()] == nil {
			v.rules.Vanished(request)
		}
	}
}
