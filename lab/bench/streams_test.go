package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

var skewedTasks = flag.Int("tasks", 2000, "length of each skewed stream")

// This prints a table of the benchmark. It is a test because only a test can have synctest's clock.
func TestSkewedStreams(t *testing.T) {
	header := []string{"Busiest key's share of the work", "Lower bound"}
	for _, r := range runners {
		header = append(header, r.name)
	}
	var lines [][]string
	for _, flatness := range []float64{1, 10, 100} {
		tasks := skewed(*skewedTasks, flatness)
		var all, busiest time.Duration
		byKey := map[string]time.Duration{}
		for _, task := range tasks {
			byKey[task.key] += task.sleep
			all, busiest = all+task.sleep, max(busiest, byKey[task.key])
		}
		bound := max(busiest, all/streamWorkers)
		line := []string{fmt.Sprintf("%.1f%%", 100*busiest.Seconds()/all.Seconds()), bound.Round(time.Millisecond).String()}
		for _, r := range runners {
			synctest.Test(t, func(t *testing.T) {
				took := r.finish(tasks)
				require.GreaterOrEqual(t, took, bound, "%s ran a key's tasks at once, or too many", r.name)
				line = append(line, fmt.Sprintf("%.2f", took.Seconds()/bound.Seconds()))
			})
		}
		lines = append(lines, line)
	}
	if testing.Verbose() {
		fmt.Println("Finishing time over its lower bound, on a fake clock.")
		printMarkdown(os.Stdout, header, lines)
	}
}

func TestRunnersKeepEachKeysOrder(t *testing.T) {
	const tasks = 3 * streamBacklog
	keys := numbered(3)()
	for _, r := range runners {
		ran := make([][]int, len(keys))
		give, wait := r.open()
		for i := range tasks {
			k := i % len(keys)
			give(keys[k], func(context.Context) error { ran[k] = append(ran[k], i); return nil })
		}
		wait()
		for _, order := range ran {
			require.True(t, len(order) == tasks/len(keys) && slices.IsSorted(order), r.name)
		}
	}
}
