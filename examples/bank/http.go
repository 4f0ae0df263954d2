package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/keylock/keylock"
)

const maxBody = 4 << 10

func (b *bank) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /transfer", func(w http.ResponseWriter, r *http.Request) {
		t, err := decodeTransfer(http.MaxBytesReader(w, r.Body, maxBody))
		if err == nil {
			err = b.transfer(r.Context(), t)
		}
		b.respond(w, r, t, err)
	})
	mux.HandleFunc("GET /accounts/{name}", func(w http.ResponseWriter, r *http.Request) {
		balances, err := b.balances(r.Context(), r.PathValue("name"))
		b.respond(w, r, balances, err)
	})
	mux.HandleFunc("GET /accounts", func(w http.ResponseWriter, r *http.Request) {
		var balances map[string]int64
		names, err := b.store.names()
		if err == nil {
			balances, err = b.balances(r.Context(), names...)
		}
		b.respond(w, r, balances, err)
	})
	return mux
}

func decodeTransfer(body io.Reader) (transfer, error) {
	var t transfer
	dec := json.NewDecoder(body)
	dec.DisallowUnknownFields()
	if err := dec.Decode(&t); err != nil {
		return t, fmt.Errorf(`%w: the body must be JSON like {"from":"acct01","to":"acct02","amount":5}: %w`, errBadRequest, err)
	}
	if _, err := dec.Token(); errors.Is(err, os.ErrDeadlineExceeded) {
		return t, err
	} else if !errors.Is(err, io.EOF) {
		return t, fmt.Errorf("%w: the body goes on after the transfer", errBadRequest)
	}
	return t, nil
}

func (b *bank) respond(w http.ResponseWriter, r *http.Request, result any, err error) {
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(result) // it fails only if the client has gone
		return
	}
	status := statusOf(err)
	if status == http.StatusServiceUnavailable && b.log != nil {
		b.log.Printf("503 for %s %s: %v", r.Method, r.URL.EscapedPath(), err)
	}
	if why := new(keylock.WaitError); errors.As(err, &why) {
		err = why.Err // who holds the account is for the log, not for another customer
	}
	http.Error(w, err.Error(), status)
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded): // the body stalled
		return http.StatusRequestTimeout
	case errors.Is(err, errBadRequest):
		return http.StatusBadRequest
	case errors.Is(err, errNoAccount):
		return http.StatusNotFound
	case errors.Is(err, errRefused):
		return http.StatusConflict
	case errors.Is(err, keylock.ErrTimeout), errors.Is(err, keylock.ErrClosed):
		return http.StatusServiceUnavailable
	default:
		return http.StatusInternalServerError
	}
}
