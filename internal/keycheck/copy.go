package keycheck

import "reflect"

// CopyText replaces *key with a copy made by clone, if it is a string of any type.
// Web frameworks hand out strings that borrow a request's buffer. The key comes by
// pointer, since boxing allocates.
func CopyText[K comparable](key *K, clone func(string) string) {
	if s, ok := any(key).(*string); ok {
		*s = clone(*s)
		return
	}
	switch v := reflect.ValueOf(key).Elem(); {
	case v.Kind() == reflect.String:
		v.SetString(clone(v.String()))
	case v.Kind() == reflect.Interface && v.Elem().Kind() == reflect.String:
		v.Set(reflect.ValueOf(clone(v.Elem().String())).Convert(v.Elem().Type()))
	}
}
