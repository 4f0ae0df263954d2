package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"

	"github.com/keylock/keylock"
)

const (
	workerVariable = "KEYLOCK_CLUSTER_WORKER" // holds a job
	openingBalance = 1000
	stallAfter     = 100 // transfers of the victim
)

var accounts = []string{"acct0", "acct1", "acct2", "acct3", "acct4", "acct5"}

type job struct {
	Worker             int
	Store, Prefix, Dir string
}

// An event is a worker's report from inside a hold.
type event struct {
	Worker   int
	Accounts []string
	Token    int64
	Stalled  bool // it now waits to be killed
	ended    bool // its output has ended
}

func work(ctx context.Context, encoded string) (err error) {
	var j job
	if err := json.Unmarshal([]byte(encoded), &j); err != nil {
		return err
	}
	locks, closeLocks, err := openLocks(j.Store, j.Prefix)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), ttl)
		defer cancel()
		err = cmp.Or(err, closeLocks(ctx))
	}()

	ctx, stop := context.WithCancel(ctx)
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); stop() }()
	for n := 0; err == nil; n++ {
		err = j.transfer(ctx, locks, j.Worker == victim && n == stallAfter)
		if errors.Is(err, keylock.ErrLost) || errors.Is(err, keylock.ErrUnavailable) {
			err = nil // the transfer was made whole, or not at all
		}
	}
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return fmt.Errorf("worker %d: %w", j.Worker, err)
}

func (j job) transfer(ctx context.Context, locks keylock.Doer[string], stall bool) error {
	pick := rand.Perm(len(accounts))
	from, to := accounts[pick[0]], accounts[pick[1]]
	return locks.DoAll(ctx, []string{from, to}, func(ctx context.Context) error {
		a, errA := readBalance(j.Dir, from)
		b, errB := readBalance(j.Dir, to)
		token, ok := keylock.Token(ctx, from)
		if !ok {
			return errors.New("the hold has no token")
		}
		report := json.NewEncoder(os.Stdout).Encode(event{Worker: j.Worker, Accounts: []string{from, to}, Token: token, Stalled: stall})
		if stall {
			<-ctx.Done()
		}
		// Files cannot check a token, so a look at ctx is all the protection they get.
		if err := errors.Join(errA, errB, report, context.Cause(ctx)); err != nil {
			return err
		}
		amount := rand.IntN(a/10 + 1)
		return errors.Join(writeBalance(j.Dir, from, a-amount), writeBalance(j.Dir, to, b+amount))
	}, keylock.Timeout(3*ttl))
}

func readBalance(dir, account string) (int, error) {
	text, err := os.ReadFile(filepath.Join(dir, account))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(text))
}

func writeBalance(dir, account string, balance int) error {
	return os.WriteFile(filepath.Join(dir, account), []byte(strconv.Itoa(balance)), 0o600)
}
