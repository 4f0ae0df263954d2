// Package bridge is what keylock's packages tell each other and nobody else.
package bridge

// TokenOf is the context key under which a hold answers with its token for Key.
type TokenOf[K comparable] struct{ Key K }

// StoreOf returns the store.Store of a *cluster.Coordinator that has not been used. It
// lets one test suite reach the stores of modules that export none.
var StoreOf func(coordinator any) any
