package view

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/cluster/store"
)

// What is written here is stored data, read by other releases during a rolling
// upgrade. docs/etcd.md describes it, and record_test.go pins it.

const (
	formatVersion = 1
	// tokensPerRevision bounds a record's index, since one transaction's puts share a revision.
	tokensPerRevision = 128
	hexDigits         = 16
)

// A Prefix is where one set of lines lives. None contains #, so no prefix's keys lie under another's.
type Prefix string

// Records is the start of every record's etcd key.
func (p Prefix) Records() string { return string(p) + "/#/q/" }

// Counters is the start of every counter's etcd key.
func (p Prefix) Counters() string { return string(p) + "/#/c/" }

// Record is the etcd key of a record.
func (p Prefix) Record(id store.ID) string {
	return string(p) + "/#/q/" + hex(uint64(id.Lease)) + "/" + hex(id.Seq)
}

// Counter is the etcd key of a lease's counter.
func (p Prefix) Counter(lease int64) string { return string(p) + "/#/c/" + hex(uint64(lease)) }

func hex(n uint64) string {
	digits := strconv.FormatUint(n, 16)
	return "0000000000000000"[len(digits):] + digits
}

// LeaseOf is the reverse of Counter.
func (p Prefix) LeaseOf(counter string) (lease int64, ok bool) {
	lease, err := strconv.ParseInt(strings.TrimPrefix(counter, p.Counters()), 16, 64)
	return lease, err == nil
}

// idOf is the reverse of Record. It gives the zero ID for any other etcd key.
func (p Prefix) idOf(path string) store.ID {
	dir, name, _ := strings.Cut(path[min(len(path), len(p)+len("/#/q/")):], "/")
	lease, badLease := strconv.ParseInt(dir, 16, 64)
	seq, badSeq := strconv.ParseUint(name, 16, 64)
	if badLease != nil || badSeq != nil || len(dir) != hexDigits || len(name) != hexDigits {
		return store.ID{}
	}
	return store.ID{Lease: lease, Seq: seq}
}

// An Entry is an etcd key and what etcd has there.
type Entry struct {
	Path             string
	Value            []byte
	Created, Changed int64 // revisions
}

// A Record is a request of any process, as etcd has it.
type Record struct {
	keylock.Request
	ID         store.ID
	Claims     []store.Claim
	Unreadable error // if not nil, it has no claims and may stand for any

	path, name       string
	created, changed int64
	index            int
	more             bool

	places    []place // one for each claim, once it has been in its lines
	listed    bool    // it is there now
	foundLate bool    // by a load, so it is older than it seems
}

func (r *Record) token() int64 { return r.created*tokensPerRevision + int64(r.index) }

type storedRecord struct {
	Version int           `json:"v"`
	Index   int           `json:"index"`
	Mode    string        `json:"mode"`
	Weight  int           `json:"weight"`
	Keys    []storedClaim `json:"keys"`
	Name    string        `json:"name"`
	Label   string        `json:"label"`
	More    bool          `json:"more,omitempty"`
}

type storedClaim struct {
	Key     string `json:"key"` // percent-encoded, since JSON would change invalid UTF-8
	Permits int    `json:"permits"`
}

// Encode returns the value of the record of puts[index], made by the process called name.
func Encode(puts []store.Request, index int, name string) []byte {
	r := puts[index]
	s := storedRecord{
		Version: formatVersion, Index: index, Mode: "weighted", Weight: r.Weight,
		Name: name, Label: r.Label, More: index < len(puts)-1,
	}
	if r.Shared {
		s.Mode = "shared"
	} else if r.Exclusive {
		s.Mode = "exclusive"
	}
	for _, c := range r.Claims {
		s.Keys = append(s.Keys, storedClaim{url.PathEscape(c.Key), c.Permits})
	}
	return keylock.Must(json.Marshal(s)) // strings and ints always marshal
}

// Decode reads an entry under Records.
func (p Prefix) Decode(e Entry) *Record {
	r := &Record{ID: p.idOf(e.Path), path: e.Path, created: e.Created, changed: e.Changed}
	if err := r.parse(e.Value); err != nil {
		r.Claims, r.Unreadable = nil, fmt.Errorf("etcdlock: cannot read the record at etcd key %q: %w", r.path, err)
	}
	return r
}

func (r *Record) parse(value []byte) error {
	var s storedRecord
	// A later format may give a field another type, so the version is judged first.
	err := json.Unmarshal(value, &s)
	r.Request = keylock.Request{Weight: s.Weight, Shared: s.Mode == "shared", Exclusive: s.Mode == "exclusive", Label: s.Label}
	switch {
	case s.Version > formatVersion:
		return fmt.Errorf("its format is version %d, and this release reads up to %d", s.Version, formatVersion)
	case err != nil:
		return err
	case s.Version < 1 || len(s.Keys) == 0 || s.Index < 0 || s.Index >= tokensPerRevision:
		return errors.New("its version, keys or index are missing or out of range")
	case r.changed != r.created:
		return errors.New("it was overwritten")
	case r.Shared || r.Exclusive:
		r.Weight = 0
	case s.Mode != "weighted" || s.Weight < 1:
		return fmt.Errorf("it has mode %.20q and weight %d", s.Mode, s.Weight)
	}
	r.name, r.index, r.more = s.Name, s.Index, s.More
	seen := make(map[string]bool, len(s.Keys))
	for i, stored := range s.Keys {
		key, err := url.PathUnescape(stored.Key)
		c := store.Claim{Key: key, Permits: stored.Permits}
		if err != nil || seen[key] || c.Permits < max(1, r.Weight) {
			return fmt.Errorf("its key %d is badly encoded, is repeated or has too few permits", i)
		}
		seen[key], r.Claims = true, append(r.Claims, c)
	}
	return nil
}
