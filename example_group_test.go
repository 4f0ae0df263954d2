package keylock_test

import (
	"context"
	"fmt"

	"github.com/keylock/keylock"
)

// A stream is consumed in parallel but in order per key, and its offset is committed
// only once everything up to it has been done.
func ExampleGroup() {
	type event struct{ order, status string }
	events := []event{{"A", "placed"}, {"B", "placed"}, {"A", "paid"}, {"B", "cancelled"}, {"A", "shipped"}}
	history, committed := map[string]*[]string{"A": {}, "B": {}}, 0

	var orders keylock.Coordinator[string]
	g := keylock.Must(orders.Group(context.Background(), keylock.GroupConfig{Workers: 8}))
	for offset, e := range events {
		err := g.Go(e.order, func(context.Context) error {
			*history[e.order] = append(*history[e.order], e.status)
			return nil
		})
		if err == nil {
			err = g.Checkpoint(func(context.Context) error {
				committed = offset + 1
				return nil
			})
		}
		if err != nil {
			fmt.Println("stopped reading:", err)
			break
		}
	}
	err := g.Wait()
	fmt.Println(*history["A"], *history["B"], committed, err)
	// Output: [placed paid shipped] [placed cancelled] 5 <nil>
}
