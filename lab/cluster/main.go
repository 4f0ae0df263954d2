// Cluster shows a cluster surviving the death of a process. It starts an etcd or a Redis on
// loopback and three workers that move money between account files, kills one while
// it holds two accounts, and checks that the others take over and no money is lost.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"

	"github.com/keylock/keylock/lab/internal/embedded"
	"github.com/keylock/keylock/lab/internal/redisserver"
)

const (
	workers = 3
	victim  = 0
	ttl     = 3 * time.Second
	giveUp  = time.Minute
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	if job := os.Getenv(workerVariable); job != "" {
		err = work(ctx, job)
	} else {
		endpoints := flag.String("endpoints", "", "comma-separated `addresses` of an etcd to use, instead of an embedded one")
		onRedis := flag.Bool("redis", false, "use a redis-server from the PATH instead of etcd, and restart it empty")
		flag.Parse()
		err = run(ctx, *onRedis, strings.Fields(strings.ReplaceAll(*endpoints, ",", " ")), os.Stdout)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "cluster:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, onRedis bool, endpoints []string, out io.Writer) (err error) {
	var redis *redisserver.Server
	store := "etcd"
	switch {
	case onRedis && len(endpoints) > 0:
		return errors.New("-redis starts a server of its own, so it takes no -endpoints")
	case onRedis:
		if redis, err = redisserver.Start("", redisserver.Plain); err != nil {
			return err
		}
		defer redis.Close()
		store, endpoints = "redis", []string{redis.Addr}
	case len(endpoints) == 0:
		etcd, err := embedded.Start(1)
		if err != nil {
			return err
		}
		defer etcd.Close()
		endpoints = etcd.Endpoints
	}
	dir, err := os.MkdirTemp("", "accounts")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	for _, account := range accounts {
		if err := writeBalance(dir, account, openingBalance); err != nil {
			return err
		}
	}

	fmt.Fprintf(out, "%d workers move money between %d account files, with %s at %s and a TTL of %v.\n", workers, len(accounts), store, strings.Join(endpoints, ","), ttl)
	ctx, cancel := context.WithTimeoutCause(ctx, giveUp, fmt.Errorf("not done after %v", giveUp))
	defer cancel()
	c, err := hire(ctx, job{Store: store + "://" + strings.Join(endpoints, ","), Prefix: "/keylock-demo/" + rand.Text(), Dir: dir})
	if err == nil {
		err = killAndWatch(c, out)
	}
	if err == nil && onRedis {
		err = restartAndWatch(c, redis, out)
	}
	if err = errors.Join(err, c.dismiss(err != nil)); err != nil {
		return err
	}
	return audit(dir, out)
}

func killAndWatch(c *crew, out io.Writer) error {
	stalled, made, err := c.await(func(e event) bool { return e.Stalled })
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "After %d transfers, worker %d holds %v with token %d. It has read them and not yet written.\n", made, stalled.Worker, stalled.Accounts, stalled.Token)
	if err := c.processes[victim].Process.Kill(); err != nil {
		return err
	}
	killed := time.Now()
	fmt.Fprintf(out, "Killed worker %d with SIGKILL.\n", victim)

	next, _, err := c.await(func(e event) bool {
		return e.Token > stalled.Token && slices.ContainsFunc(e.Accounts, func(a string) bool { return slices.Contains(stalled.Accounts, a) })
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%.1f s later its lease has run out, and worker %d holds %v with token %d.\n", time.Since(killed).Seconds(), next.Worker, next.Accounts, next.Token)

	resumed := time.Now()
	if _, made, err = c.await(func(event) bool { return time.Since(resumed) > time.Second }); err == nil {
		fmt.Fprintf(out, "The two that are left made %d more transfers in the next second.\n", made)
	}
	return err
}

func restartAndWatch(c *crew, redis *redisserver.Server, out io.Writer) error {
	if err := redis.Restart(); err != nil {
		return err
	}
	restarted := time.Now()
	fmt.Fprintln(out, "Killed Redis, and started it again with no data.")
	next, _, err := c.await(func(e event) bool { return e.Token > restarted.UnixMicro() }) // its tokens follow the clock
	if err == nil {
		fmt.Fprintf(out, "%.1f s later it grants again, and worker %d holds %v with token %d.\n", time.Since(restarted).Seconds(), next.Worker, next.Accounts, next.Token)
	}
	return err
}

func audit(dir string, out io.Writer) error {
	total, want := 0, len(accounts)*openingBalance
	for _, account := range accounts {
		balance, err := readBalance(dir, account)
		if err != nil {
			return err
		}
		total += balance
	}
	if total != want {
		return fmt.Errorf("the accounts hold %d, not %d", total, want)
	}
	fmt.Fprintf(out, "The accounts hold %d, as they did at the start.\n", total)
	return nil
}
