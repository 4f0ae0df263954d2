package dashboard

import (
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"strconv"
	"strings"

	"github.com/keylock/keylock"
)

// A finder looks up the key that a URL names.
type finder[K comparable] struct {
	off     error // why no key can be looked up, or nil
	builtIn bool  // parse is not the program's own
	parse   func(string) (K, error)
	inspect func(K) keylock.KeyInfo[K]
}

func newFinder[K comparable](src Source[K], cfg Config[K]) finder[K] {
	inspector, ok := src.(interface{ Inspect(K) keylock.KeyInfo[K] })
	switch {
	case !ok:
		return finder[K]{off: errors.New("look-up is off: this coordinator cannot inspect one key")}
	case cfg.ParseKey != nil:
		return finder[K]{parse: cfg.ParseKey, inspect: inspector.Inspect}
	case cfg.FormatKey != nil || cfg.MaxKeys < 0:
		return finder[K]{off: errors.New("look-up is off: keys are hidden, and Config.ParseKey is not set")}
	case !isBasic[K]():
		return finder[K]{off: fmt.Errorf("look-up is off: keys of type %v need Config.ParseKey", reflect.TypeFor[K]())}
	}
	return finder[K]{builtIn: true, parse: parseBasic[K], inspect: inspector.Inspect}
}

// keyIn returns the key that a query asks for. The text is taken exactly, since spaces
// and the empty string make keys too; it is the page that tidies what people type.
func (f finder[K]) keyIn(query string) (key K, asked bool, err error) {
	// url.Values would drop a malformed pair in silence.
	for pair := range strings.SplitSeq(query, "&") {
		name, escaped, _ := strings.Cut(pair, "=")
		if name != "key" {
			continue
		} else if f.off != nil {
			return key, true, f.off
		}
		text, err := url.QueryUnescape(escaped)
		if err != nil {
			return key, true, fmt.Errorf("key must be percent-encoded: %w", err)
		}
		if key, err = f.parse(text); err != nil {
			return key, true, fmt.Errorf("%.40q is not a key: %w", text, err)
		}
		return key, true, nil
	}
	return key, false, nil
}

// isBasic reports whether K's underlying type is a string or an integer.
func isBasic[K comparable]() bool {
	v := reflect.ValueOf(new(K)).Elem()
	return v.Kind() == reflect.String || v.CanInt() || v.CanUint()
}

func parseBasic[K comparable](text string) (key K, err error) {
	v := reflect.ValueOf(&key).Elem()
	if v.Kind() == reflect.String {
		v.SetString(text)
		return key, nil
	}
	digits, bits := strings.TrimSpace(text), v.Type().Bits()
	if v.CanInt() {
		n, err := strconv.ParseInt(digits, 10, bits)
		if err != nil {
			least := int64(-1) << (bits - 1)
			return key, fmt.Errorf("want a whole number from %d to %d, in plain digits", least, ^least)
		}
		v.SetInt(n)
		return key, nil
	}
	n, err := strconv.ParseUint(strings.TrimPrefix(digits, "+"), 10, bits)
	if err != nil {
		return key, fmt.Errorf("want a whole number from 0 to %d, in plain digits", ^uint64(0)>>(64-bits))
	}
	v.SetUint(n)
	return key, nil
}
