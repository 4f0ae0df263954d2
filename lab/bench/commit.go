package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// runAgainst measures keylock's own cell of each row beside the same in a build of an
// earlier commit. Both sides run in a process of their own for each sample.
func runAgainst(p plan, out io.Writer, commit string) error {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	earlier, err := build(commit, dir)
	if err != nil {
		return err
	}
	today, err := os.Executable()
	if err != nil {
		return err
	}

	compared := &table{name: "Beside " + commit, note: "In brackets is today's figure over that commit's."}
	for _, t := range tables(nil, p.million) {
		t.narrow(p)
		for _, r := range t.rows {
			name, own := t.name+"/"+r.name, r.cells[0].name
			if r.cell("etcdlock") != nil {
				own = "etcdlock"
			}
			if _, ok := sampleIn(earlier, name, own, time.Millisecond); !ok {
				continue // a row that is newer than the commit
			}
			in := func(column, program string) *cell {
				return &cell{name: column, run: func(d time.Duration) sample { s, _ := sampleIn(program, name, own, d); return s }}
			}
			pair := &row{name: name, cells: []*cell{in("today", today), in(commit, earlier)}}
			pair.measure(p.rounds, p.duration)
			compared.rows = append(compared.rows, pair)
		}
	}
	if len(compared.rows) == 0 {
		return errors.New("nothing in both builds matches -run and -only")
	}
	compared.print(out)
	return nil
}

// build compiles this program as it was at commit, and returns its path.
func build(commit, dir string) (string, error) {
	root, err := exec.Command("git", "rev-parse", "--show-toplevel").Output()
	if err != nil {
		return "", fmt.Errorf("-against needs a git checkout: %w", err)
	}
	program := filepath.Join(dir, "bench.exe")
	for _, args := range [][]string{
		{"git", "clone", "--quiet", "--shared", "--no-checkout", string(bytes.TrimSpace(root)), "."},
		{"git", "checkout", "--quiet", commit},
		{"go", "build", "-o", program, "./lab/bench"},
	} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir = dir
		if text, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s: %w: %s", strings.Join(args, " "), err, text)
		}
	}
	return program, nil
}

var printedTime = regexp.MustCompile(`\| ([\d.]+) (ns|µs|ms) ±`)

// sampleIn has program time one cell, and reports false if it has none such.
func sampleIn(program, row, cell string, d time.Duration) (sample, bool) {
	exactly := func(s string) string { return "^" + regexp.QuoteMeta(s) + "$" }
	text, _ := exec.Command(program, "-run", exactly(row), "-only", exactly(cell), "-count", "1", "-time", d.String()).Output()
	m := printedTime.FindSubmatch(text)
	if m == nil {
		return sample{}, false
	}
	value, err := time.ParseDuration(string(m[1]) + string(m[2]))
	return sample{value: float64(value)}, err == nil
}
