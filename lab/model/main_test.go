// Package model checks keylock against second, naive versions of its contract, on
// a fake clock. It runs a fixed seed; pass -rapid.seed=0 for a random one, and
// -rapid.checks to run longer.
package model

import (
	"flag"
	"maps"
	"slices"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{
		"rapid.seed": "1", "rapid.checks": "100", "rapid.steps": "150", "rapid.nofailfile": "true",
	} {
		if err := flag.Set(name, value); err != nil { // the command line is parsed later, and wins
			panic(err)
		}
	}
	goleak.VerifyTestMain(m)
}

// outcomes counts what the random programs reached, so that a check cannot pass by never getting there.
type outcomes map[string]int

func (o outcomes) note(happened bool, kind string) {
	if happened {
		o[kind]++
	}
}

func (o outcomes) require(t *testing.T, kinds ...string) {
	t.Helper()
	for _, kind := range slices.Sorted(maps.Keys(o)) {
		t.Logf("%9d %s", o[kind], kind)
	}
	for _, kind := range kinds {
		if o[kind] == 0 {
			t.Errorf("no program reached %q", kind)
		}
	}
}
