package keylock

import (
	"sync/atomic"
	"time"
)

// A ticket is a request's place in one key's line, first as a waiter and then as a
// holder. Its sender fills it in and hands it to the key's owner, and has it back
// after a refusal or after left. It is 192 bytes with a string key, which with an
// entry's 96 is most of what a held key costs.
type ticket[K comparable] struct {
	// What is asked for.
	key K
	Request
	permits   int    // the key's limit, as the sender knows it
	index     int32  // of key in the sender's list, or noIndex
	by        method // how it was asked for
	keyIsCopy bool   // key borrows no buffer, so the table may keep it

	// What became of it.
	verdict verdict
	waited  bool
	notes   *notes[K]
	// Set to id as Lock and TryLock return. Until then the sender may still give the
	// grant back, so Unlock must leave it alone.
	returned atomic.Uint64

	// Where messages and verdicts go. The shard uses none of these.
	owner *owner[K]
	call  *call[K]
	task  *task[K] // instead of call

	// The shard's.
	id        uint64 // the order of arrival; 0 while it is in no line
	entry     *entry[K]
	since     time.Duration   // when it arrived, and then when it got its verdict
	link      link[ticket[K]] // among its line's holders or waiters
	shardLink link[ticket[K]] // among the shard's
}

func (t *ticket[K]) isInLine() bool     { return t.id != 0 }
func (t *ticket[K]) isWaiting() bool    { return t.id != 0 && t.verdict == waiting }
func (t *ticket[K]) isUnlockable() bool { return t.returned.Load() == t.id } // of a holder

// A verdict is an owner's answer. The refusals come first, in the order in which
// they take precedence when a request for several keys meets more than one.
type verdict uint8

const (
	closed verdict = iota
	busy
	timedOut
	queueFull
	deadlocked
	withdrawn
	granted

	// Answers that decide nothing.
	waiting // the receipt for a place in line
	left    // the ticket is in no line, and is its sender's again
	done    // an unlock, a visit or a parcel has been served
	notHeld // there was nothing to unlock
)

// Notes are what a ticket carries only for DetectDeadlocks, Explain and Observe.
// The shard writes them before the verdict.
type notes[K comparable] struct {
	explain bool // set by the sender: describe the line on a refusal

	job    *job[K]
	waited time.Duration
	cycle  *cycle[K]   // for deadlocked
	others *KeyInfo[K] // the line without this ticket,
	at     time.Time   // at this time
}

func (t *ticket[K]) job() *job[K] {
	if t.notes == nil {
		return nil
	}
	return t.notes.job
}

// A stub names one use of a ticket. It goes stale when the ticket leaves its line,
// which is what makes a repeated release harmless. Only an owner can tell.
type stub[K comparable] struct {
	ticket *ticket[K]
	id     uint64
}

func (t *ticket[K]) stub() stub[K] { return stub[K]{t, t.id} }

func (s stub[K]) isCurrent() bool { return s.ticket.id == s.id }
