package view

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/etcdlock/internal/rules"
)

const (
	prefix          = Prefix("/p")
	ownLease, other = 1, 2
)

// A rig is a View whose etcd is played by the test.
type rig struct {
	*View
	batch             *rules.Batch
	revision, batches int64
}

func (*rig) GrantLease(time.Duration)           {}
func (*rig) Revoke(*rules.Lease, time.Duration) {}
func (*rig) Keep(*rules.Keeper) func()          { return func() {} }
func (*rig) Follow(int)                         {}
func (*rig) Audit(time.Duration)                {}
func (*rig) Answer(error)                       {}
func (*rig) Warn(error)                         {}
func (r *rig) Write(b *rules.Batch)             { r.batch = b }

func newRig() *rig {
	r, now := &rig{revision: 1}, time.Unix(1, 0)
	m := rules.New(rules.Timing{TTL: time.Minute}, 50, rand.New(rand.NewPCG(1, 1)), r)
	r.View = New(m, r)
	m.Advance(now)
	m.LeaseGranted(ownLease, now, time.Minute)
	r.View.Follow()
	r.Proceed()
	r.Loaded(r.session, Census{Revision: 1, Batches: map[int64]int64{}}, nil)
	return r
}

func (r *rig) request(key string) *rules.Request {
	return &rules.Request{Request: keylock.Must(keylock.NewRequest()), Claims: []rules.Claim{{Key: key, Permits: 1}}, Caller: r}
}

func (r *rig) put(id rules.ID, puts []*rules.Request, i int) Change {
	path := prefix.Record(id)
	return Change{path, r.revision, prefix.Decode(Entry{path, Encode(puts, i, ""), r.revision, r.revision})}
}

// lock makes a request, and applies one batch.
func (r *rig) lock(key string) *rules.Request {
	request := r.request(key)
	r.rules.Admit(request)
	r.Proceed()
	r.revision++
	r.batches++
	var changes []Change
	for _, id := range r.batch.Deletes {
		changes = append(changes, Change{Path: prefix.Record(id), Revision: r.revision})
	}
	for i, put := range r.batch.Puts {
		changes = append(changes, r.put(put.ID(), r.batch.Puts, i))
	}
	r.Changed(r.session, changes)
	r.Written(true, rules.Counter{}, Census{r.revision, map[int64]int64{ownLease: r.batches}, Uncounted})
	return request
}

func TestCallSeesAReleaseWhoseDeleteIsStillQueued(t *testing.T) {
	r := newRig()
	var holds []*rules.Request
	for i := range 1000 {
		holds = append(holds, r.lock(fmt.Sprint(i)))
	}
	for _, hold := range holds {
		r.rules.End(hold, context.Canceled)
	}
	require.Equal(t, rules.Holding, r.lock("999").Stage())
	require.Contains(t, r.rules.Unwanted(), holds[999].ID())
}

func TestDeleteOfASkippedPutHidesNoSkippedDelete(t *testing.T) {
	r := newRig()
	r.revision = 2
	r.Changed(r.session, []Change{r.put(rules.ID{Lease: other, Seq: 1}, []*rules.Request{r.request("k")}, 0)})
	// Revision 3 deletes that and puts another, unseen. Revision 4 ends their lease.
	r.Changed(r.session, []Change{{Path: prefix.Record(rules.ID{Lease: other, Seq: 2}), Revision: 4}})
	r.Audited(Census{Revision: 4, Records: 0})
	require.Equal(t, adrift, r.phase)
}
