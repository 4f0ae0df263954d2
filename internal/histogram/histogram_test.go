package histogram

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSampleCountsAtEveryBoundFromItsOwnUp(t *testing.T) {
	samples := []time.Duration{math.MaxInt64}
	for i := range 63 {
		samples = append(samples, 1<<i-1, 1<<i)
	}
	for _, bound := range bounds {
		samples = append(samples, bound-1, bound, bound+1)
	}
	for _, d := range samples {
		var c Counts
		c.Observe(d)
		for bound, count := range c.Buckets() {
			require.Equal(t, d <= bound, count == 1, "%v at %v", d, bound)
		}
	}
}
