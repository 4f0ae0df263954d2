// Package keycheck finds the comparable values that cannot serve as map keys.
package keycheck

import (
	"errors"
	"fmt"
)

var errUnequal = errors.New("key does not equal itself, as with NaN")

// Check says why key cannot be hashed or could never be found again, or returns nil.
func Check[K comparable](key K) (err error) {
	// Comparing panics on the same dynamic types as hashing does.
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("key cannot be hashed: %v", p)
		}
	}()
	if same := key; same != key {
		return errUnequal
	}
	return nil
}
