package docs

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/prom"
)

func alertRules() string {
	return regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(read("docs/monitoring.md"))[1]
}

func TestEachAlertFiresAndStaysQuiet(t *testing.T) {
	cases := read("lab/docs/testdata/alerts.yml")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(alertRules(), -1) {
		assert.Contains(t, cases, `alertname="`+alert[1]+`"`)
	}
	promtool, err := exec.LookPath("promtool")
	if err != nil {
		require.Empty(t, os.Getenv("CI"), "CI must have promtool on the PATH")
		t.Skip("promtool is not on the PATH")
	}
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "rules.yml"), []byte(alertRules()), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "cases.yml"), []byte(cases), 0o600))
	out, err := exec.CommandContext(t.Context(), promtool, "test", "rules", filepath.Join(dir, "cases.yml")).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func TestManualNamesExactlyTheMetricsThatExist(t *testing.T) {
	registry, exported := prometheus.NewRegistry(), map[string]bool{}
	registry.MustRegister(prom.NewCollector("c", new(keylock.Coordinator[string])))
	for _, family := range keylock.Must(registry.Gather()) {
		exported[family.GetName()] = true
	}
	named := map[string]bool{}
	for _, name := range regexp.MustCompile(`(keylock_\w+?)(_bucket|_sum|_count)?\b`).FindAllStringSubmatch(read("docs/monitoring.md"), -1) {
		named[name[1]] = true
	}
	assert.Equal(t, exported, named)
}
