package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
)

// A crew is the worker processes, each a copy of this program.
type crew struct {
	ctx       context.Context
	fail      context.CancelCauseFunc // kills them all
	processes []*exec.Cmd
	inputs    []io.Closer // a worker stops when its input is closed
	events    chan event
	readers   sync.WaitGroup
}

// hire returns a crew that must be dismissed, even on an error.
func hire(ctx context.Context, j job) (*crew, error) {
	c := &crew{events: make(chan event)}
	c.ctx, c.fail = context.WithCancelCause(ctx)
	for j.Worker = range workers {
		if err := c.start(j); err != nil {
			return c, err
		}
	}
	return c, nil
}

func (c *crew) start(j job) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(j)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(c.ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), workerVariable+"="+string(encoded)), os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	c.processes, c.inputs = append(c.processes, cmd), append(c.inputs, in)
	c.readers.Go(func() {
		for events := json.NewDecoder(out); ; {
			var e event
			if events.Decode(&e) != nil {
				c.events <- event{Worker: j.Worker, ended: true}
				return
			}
			c.events <- e
		}
	})
	return nil
}

// await returns the first event that is wanted, and how many came before it.
func (c *crew) await(wanted func(event) bool) (event, int, error) {
	for n := 0; ; n++ {
		e := <-c.events
		switch {
		case c.ctx.Err() != nil:
			return e, n, context.Cause(c.ctx)
		case e.ended && e.Worker != victim:
			return e, n, fmt.Errorf("worker %d stopped early", e.Worker)
		case !e.ended && wanted(e):
			return e, n, nil
		}
	}
}

// dismiss lets the workers finish their transfers, or kills them, and waits for them.
func (c *crew) dismiss(kill bool) error {
	defer c.fail(nil)
	if kill {
		c.fail(nil)
	}
	for _, in := range c.inputs {
		_ = in.Close() // a dead worker's may be closed already
	}
	go func() { c.readers.Wait(); close(c.events) }()
	for range c.events {
	}
	var errs []error
	for i, cmd := range c.processes {
		if err := cmd.Wait(); err != nil && i != victim && !kill {
			errs = append(errs, fmt.Errorf("worker %d: %w", i, err))
		}
	}
	return errors.Join(errs...)
}
