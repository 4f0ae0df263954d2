package keylock

// The text in a key, whatever the key's type. Keys come by pointer, since boxing allocates.

import "reflect"

// copyText replaces *key with a copy made by clone, if it is a string of any type.
// Web frameworks hand out strings that borrow a request's buffer.
func copyText[K comparable](key *K, clone func(string) string) {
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

// textSize returns the bytes of all strings in *key.
func textSize[K comparable](key *K) int {
	if s, ok := any(key).(*string); ok {
		return len(*s)
	}
	return textIn(reflect.ValueOf(key).Elem())
}

func textIn(v reflect.Value) (size int) {
	switch v.Kind() {
	case reflect.String:
		return v.Len()
	case reflect.Interface:
		return textIn(v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			size += textIn(v.Field(i))
		}
	case reflect.Array:
		if v.Type().Elem().Kind() == reflect.Uint8 { // a UUID or a hash
			return 0
		}
		for i := range v.Len() {
			size += textIn(v.Index(i))
		}
	}
	return size
}
