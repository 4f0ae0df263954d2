package etcdlock

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path"
	"strconv"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keylock/keylock"
)

// What is written here is stored data, read by other releases during a rolling
// upgrade. docs/cluster.md describes it, and record_test.go pins it.

const (
	formatVersion = 1
	// tokensPerRevision bounds a record's index, since one transaction's puts share a revision.
	tokensPerRevision = 128
)

// No prefix contains #, so no prefix's records lie under another's.
func recordsPath(prefix string) string { return prefix + "/#/q/" }

func recordPath(prefix string, lease clientv3.LeaseID, seq uint64) string {
	return numbered(fmt.Sprintf("%s%016x/", recordsPath(prefix), lease), seq)
}

// areConsecutive reports whether a and b are record paths with no other between them.
func areConsecutive(a, b string) bool {
	lease, digits := path.Split(a)
	seq, err := strconv.ParseUint(digits, 16, 64)
	return err == nil && a == numbered(lease, seq) && b == numbered(lease, seq+1)
}

func numbered(dir string, seq uint64) string { return fmt.Sprintf("%s%016x", dir, seq) }

func counterPath(prefix string, lease clientv3.LeaseID) string {
	return fmt.Sprintf("%s/#/c/%016x", prefix, lease)
}

// A record is a request of any process, as etcd has it.
type record struct {
	keylock.Request
	name   string
	claims []claim

	path             string
	lease            clientv3.LeaseID
	created, changed int64 // revisions
	token            int64
	unreadable       error // if not nil, it has no claims and may stand for any

	places []*place // one for each claim, while it is in a view
}

// A claim is one key of a request, with the limit that its process knew.
type claim struct {
	key     string
	permits int
}

func (c claim) check(weight int) error {
	if c.permits < 1 {
		return fmt.Errorf("PermitsFor returned %d, want 1 or more", c.permits)
	} else if weight > c.permits {
		return fmt.Errorf("the Weight is %d, but the key's permits are %d", weight, c.permits)
	}
	return nil
}

type storedRecord struct {
	Version int           `json:"v"`
	Index   int           `json:"index"`
	Mode    string        `json:"mode"`
	Weight  int           `json:"weight"`
	Keys    []storedClaim `json:"keys"`
	Name    string        `json:"name"`
	Label   string        `json:"label"`
}

type storedClaim struct {
	Key     string `json:"key"` // percent-encoded, since JSON would change invalid UTF-8
	Permits int    `json:"permits"`
}

// encode gives the index 0, so that it can run on the caller, before the batch is known.
func encode(req keylock.Request, claims []claim, name string) string {
	s := storedRecord{Version: formatVersion, Mode: "weighted", Weight: req.Weight, Name: name, Label: req.Label}
	if req.Shared {
		s.Mode = "shared"
	} else if req.Exclusive {
		s.Mode = "exclusive"
	}
	for _, c := range claims {
		s.Keys = append(s.Keys, storedClaim{url.PathEscape(c.key), c.permits})
	}
	return string(keylock.Must(json.Marshal(s))) // strings and ints always marshal
}

// withIndex sets the index of an encoded record, whose field comes before any of the user's text.
func withIndex(value string, index int) string {
	return strings.Replace(value, `"index":0`, `"index":`+strconv.Itoa(index), 1)
}

// newRecord has all that is known without reading the value.
func newRecord(kv *mvccpb.KeyValue) *record {
	return &record{
		path: string(kv.Key), lease: clientv3.LeaseID(kv.Lease),
		created: kv.CreateRevision, changed: kv.ModRevision, token: kv.CreateRevision * tokensPerRevision,
	}
}

func decode(kv *mvccpb.KeyValue) *record {
	r := newRecord(kv)
	if err := r.parse(kv.Value); err != nil {
		r.claims, r.unreadable = nil, fmt.Errorf("etcdlock: cannot read the record at etcd key %q: %w", r.path, err)
	}
	return r
}

func (r *record) parse(value []byte) error {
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
	r.name, r.token = s.Name, r.token+int64(s.Index)
	seen := make(map[string]bool, len(s.Keys))
	for i, stored := range s.Keys {
		key, err := url.PathUnescape(stored.Key)
		c := claim{key, stored.Permits}
		if err != nil || seen[key] || c.check(r.Weight) != nil {
			return fmt.Errorf("its key %d is badly encoded, is repeated or has too few permits", i)
		}
		seen[key], r.claims = true, append(r.claims, c)
	}
	return nil
}
