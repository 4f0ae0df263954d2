package keylock

import (
	"context"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the output in testdata/*.txt")

// TestScripts runs testdata/*.txt on the real shard. testdata/README.md has the format.
func TestScripts(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txt")
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want := string(Must(os.ReadFile(path)))
			s := &script{t: t}
			for line := range strings.Lines(want) {
				if strings.HasPrefix(line, "  ") {
					continue // earlier output
				}
				s.out.WriteString(line)
				if command, ok := strings.CutPrefix(line, "> "); ok {
					s.run(strings.Fields(command))
				}
			}
			if *update {
				require.NoError(t, os.WriteFile(path, []byte(s.out.String()), 0o644))
				return
			}
			assert.Equal(t, want, s.out.String(), "if that is right, run go test -run Scripts . -update")
		})
	}
}

type script struct {
	t       *testing.T
	out     strings.Builder
	shard   *shard[string]
	permits int
	tickets map[string][]*ticket[string] // by the name of their request
	jobs    map[string]*job[string]
}

// A command is a verb, its plain words, and its name=value settings and flags.
type command struct {
	words    []string
	settings map[string]string
}

func parse(fields []string) command {
	c := command{settings: map[string]string{}}
	for _, field := range fields {
		name, value, isSetting := strings.Cut(field, "=")
		if isSetting || slices.Contains([]string{"shared", "exclusive", "nowait", "lock", "explain", "any"}, name) {
			c.settings[name] = value
		} else {
			c.words = append(c.words, field)
		}
	}
	return c
}

func (c command) has(name string) bool { _, ok := c.settings[name]; return ok }

func (c command) number(name string, otherwise int) int {
	if !c.has(name) {
		return otherwise
	}
	return Must(strconv.Atoi(c.settings[name]))
}

func (c command) request(label string) Request {
	opts := []Option{Label(label), Priority(c.number("priority", 0))}
	for name, opt := range map[string]Option{"shared": Shared(), "exclusive": Exclusive(), "nowait": NoWait(), "weight": Weight(c.number("weight", 1))} {
		if c.has(name) {
			opts = append(opts, opt)
		}
	}
	if c.has("timeout") {
		opts = append(opts, Timeout(Must(time.ParseDuration(c.settings["timeout"]))))
	}
	return Must(NewRequest(opts...))
}

func (s *script) run(fields []string) {
	switch verb, c := fields[0], parse(fields[1:]); verb {
	case "shard":
		s.shard, s.permits = new(shard[string]), c.number("permits", 1)
		s.tickets, s.jobs = map[string][]*ticket[string]{}, map[string]*job[string]{}
		s.shard.init(time.Time{}, c.number("max-waiters", 0), c.number("max-idle", 0))
	case "acquire":
		for _, t := range s.newTickets(c) {
			s.shard.acquire(t)
		}
	case "watch":
		j := &job[string]{parent: s.jobs[c.settings["in"]]}
		s.jobs[c.words[0]] = j
		s.shard.watch(j, s.newTickets(c), true)
	case "release":
		for _, t := range s.tickets[c.words[0]] {
			s.shard.release(t)
		}
	case "leave":
		for _, t := range s.tickets[c.words[0]] {
			s.shard.leave(t)
		}
	case "unlock":
		var like Request
		if !c.has("any") {
			like = c.request(c.settings["label"])
		}
		if s.shard.unlock(c.words[0], kindOf(&like)) == nil {
			s.print("no such hold")
		}
	case "refresh":
		s.shard.refresh(c.words[0], c.number("permits", 1))
	case "sleep":
		s.shard.tick(s.shard.now + Must(time.ParseDuration(c.words[0])))
	case "drain":
		s.shard.drain()
	case "close":
		s.shard.close()
	default:
		s.t.Fatalf("unknown command %q", verb)
	}
	for _, n := range s.shard.out {
		if t := n.ticket; n.verdict == granted && t.by&unlockByKey != 0 {
			t.returned.Store(t.id) // as Lock does when it returns
		}
		s.printVerdict(n.ticket, n.verdict)
	}
	s.shard.out = nil
	s.printState()
}

func (s *script) newTickets(c command) []*ticket[string] {
	name, keys := c.words[0], c.words[1:]
	s.tickets[name] = nil
	by := needsReceipt
	if len(keys) > 1 {
		by |= severalKeys
	}
	if c.has("lock") {
		by |= byLock
	}
	for _, key := range keys {
		t := &ticket[string]{
			key: key, Request: c.request(name), permits: c.number("permits", s.permits), index: noIndex,
			by: by, notes: &notes[string]{explain: c.has("explain")},
		}
		s.tickets[name] = append(s.tickets[name], t)
	}
	return s.tickets[name]
}

func (s *script) printVerdict(t *ticket[string], v verdict) {
	switch v {
	case granted, waiting, left, withdrawn:
		word := map[verdict]string{granted: "is granted", waiting: "waits for", left: "has left", withdrawn: "withdraws from"}[v]
		s.print("%s %s %s", t.Label, word, t.key)
	default:
		s.print("%s is refused %s: %v", t.Label, t.key, failure(context.Background(), []*ticket[string]{t}))
	}
}

func (s *script) printState() {
	for _, key := range slices.Sorted(maps.Keys(s.shard.keys.entries)) {
		if e := s.shard.keys.find(key); e != nil {
			info := s.shard.describe(e, maxListed, maxListed)
			if info.Permits > 1 {
				key += fmt.Sprintf(" (%d of %d free)", info.Available, info.Permits)
			}
			s.print("%s: [%s]%s", key, strings.TrimSpace(names(info.Holders)), names(info.Waiters))
		}
	}
	if idle := &s.shard.keys.idle; idle.len > 0 {
		var keys []string
		for e := range idle.all() {
			keys = append(keys, e.key)
		}
		s.print("idle: %s", strings.Join(keys, " "))
	}
}

func names(infos []TicketInfo) string {
	var b strings.Builder
	for _, t := range infos {
		switch b.WriteString(" " + t.Label); {
		case t.Shared:
			b.WriteString("/shared")
		case t.Exclusive:
			b.WriteString("/exclusive")
		case t.Weight > 1:
			fmt.Fprint(&b, "/", t.Weight)
		}
		if t.Priority != 0 {
			fmt.Fprint(&b, "^", t.Priority)
		}
	}
	return b.String()
}

func (s *script) print(format string, args ...any) { fmt.Fprintf(&s.out, "  "+format+"\n", args...) }

func TestShardKnowsNoChannelGoroutineOrClock(t *testing.T) {
	impurities := func(path string) (found []string) {
		files := token.NewFileSet()
		ast.Inspect(Must(parser.ParseFile(files, path, nil, 0)), func(n ast.Node) bool {
			impure := false
			switch n := n.(type) {
			case *ast.ChanType, *ast.SendStmt, *ast.SelectStmt, *ast.GoStmt:
				impure = true
			case *ast.UnaryExpr:
				impure = n.Op == token.ARROW
			case *ast.SelectorExpr:
				pkg, _ := n.X.(*ast.Ident)
				impure = slices.Contains([]string{"owner", "call", "task"}, n.Sel.Name) ||
					pkg != nil && pkg.Name == "time" && n.Sel.Name != "Duration" && n.Sel.Name != "Time"
			}
			if impure {
				found = append(found, files.Position(n.Pos()).String())
			}
			return true
		})
		return found
	}
	for _, name := range strings.Fields("shard ticket line queue deadlines table idle keytext unlock tally describe deadlock reach forecast cycle list") {
		assert.Empty(t, impurities(name+".go"))
	}
	assert.NotEmpty(t, impurities("actor.go"))
}
