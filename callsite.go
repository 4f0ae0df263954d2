package keylock

import (
	"path"
	"reflect"
	"runtime"
	"strconv"
	"strings"
)

var packagePath = reflect.TypeFor[Hold]().PkgPath()

// callSite returns the directory, file and line in the user's code that led here,
// as in "bank/http.go:41". It is empty for a call that was started by a go statement.
func callSite() string {
	// Leave out Callers, this, addNotes, prepare and its caller, which are always ours.
	// The longest way from there is DoValue through striped.
	var pcs [5]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(5, pcs[:])])
	for more := true; more; {
		var f runtime.Frame
		if f, more = frames.Next(); !isOurs(f.Function) && !strings.HasPrefix(f.Function, "runtime.") {
			dir, file := path.Split(f.File)
			return path.Base(dir) + "/" + file + ":" + strconv.Itoa(f.Line)
		}
	}
	return ""
}

func isOurs(function string) bool {
	rest, ok := strings.CutPrefix(function, packagePath)
	return ok && (strings.HasPrefix(rest, ".") || strings.HasPrefix(rest, "/striped."))
}
