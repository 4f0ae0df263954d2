package main

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
)

// The keys are made when first needed, so that rows that are left out cost nothing.

func numbered(n int) func() []string {
	return sync.OnceValue(func() []string {
		keys := make([]string, n)
		for i := range keys {
			keys[i] = "key-" + strconv.Itoa(i)
		}
		return keys
	})
}

// identifiers is a real, skewed stream of keys: the first n identifiers in the
// source of the installed standard library, in file order.
func identifiers(n int) func() []string {
	return sync.OnceValue(func() []string {
		root, err := exec.Command("go", "env", "GOROOT").Output()
		check(err)
		src := os.DirFS(filepath.Join(strings.TrimSpace(string(root)), "src"))
		var keys []string
		check(fs.WalkDir(src, ".", func(path string, d fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case len(keys) >= n:
				return fs.SkipAll
			case d.IsDir() && (path == "cmd" || d.Name() == "testdata"):
				return fs.SkipDir
			case d.IsDir() || !strings.HasSuffix(path, ".go"):
				return nil
			}
			text, err := fs.ReadFile(src, path)
			keys = appendIdentifiers(keys, text)
			return err
		}))
		return keys[:min(n, len(keys))]
	})
}

func appendIdentifiers(keys []string, text []byte) []string {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(text)), text, nil, 0)
	for _, tok, name := s.Scan(); tok != token.EOF; _, tok, name = s.Scan() {
		if tok == token.IDENT {
			keys = append(keys, name)
		}
	}
	return keys
}
