// Replay applies one seeded log of transfers to account files twice, by a loop and by a
// keylock group, and compares every balance and every refused overdraft. Whether a
// transfer is refused depends on those before it, so a wrong order shows.
//
// It needs no set-up, and exits with status 1 on a difference. Start with replay.go,
// which is the part to copy. With -listen it shows a stream in trouble on the dashboard.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"time"
)

func main() {
	seed := flag.Uint64("seed", 1, "picks the log")
	delay := flag.Duration("delay", time.Millisecond, "pause in each transfer, standing for a slow store")
	listen := flag.String("listen", "", "instead, run an endless stream in which some keys are down, and serve its dashboard at this `address`")
	flag.Parse()
	if flag.NArg() > 0 || *delay < 0 {
		fmt.Fprintln(os.Stderr, "replay: want no arguments, and a -delay of 0 or more; see -help")
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	if *listen != "" {
		err = watch(ctx, os.Stdout, *listen, *seed, *delay)
	} else {
		err = compare(ctx, os.Stdout, newLog(*seed, 3000), *delay, byGroup)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}
