package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keylock/keylock"
	"github.com/keylock/keylock/etcdlock"
	"github.com/keylock/keylock/lab/internal/embedded"
	"github.com/keylock/keylock/redislock"
)

// openLocks takes the value of a flag: "", "redis://host:port" or "etcd://host:port,host:port".
func openLocks(store, prefix string) (_ keylock.Locker[string], closeLocks func(context.Context) error, _ error) {
	switch kind, address, _ := strings.Cut(store, "://"); kind {
	case "":
		locks := new(keylock.Coordinator[string])
		return locks, locks.Shutdown, nil
	case "redis":
		client := redis.NewClient(&redis.Options{Addr: address})
		locks, err := redislock.New(client, redislock.Config{Prefix: prefix, TTL: ttl})
		if err != nil {
			return nil, nil, errors.Join(err, client.Close())
		}
		return locks, func(ctx context.Context) error { return errors.Join(locks.Close(ctx), client.Close()) }, nil
	case "etcd":
		client, err := clientv3.New(embedded.ClientConfig(strings.Split(address, ",")))
		if err != nil {
			return nil, nil, err
		}
		locks, err := etcdlock.New(client, etcdlock.Config{Prefix: prefix, TTL: ttl})
		if err != nil {
			return nil, nil, errors.Join(err, client.Close())
		}
		return locks.Cluster(), func(ctx context.Context) error { return errors.Join(locks.Close(ctx), client.Close()) }, nil
	}
	return nil, nil, fmt.Errorf("unknown store %q", store)
}
