// Package etcdlock is keylock across machines: the same FIFO lines, permits and
// options, kept in etcd. Code written against keylock.Doer[string] moves to a
// cluster by changing its constructor.
//
//	locks, err := etcdlock.New(client, etcdlock.Config{Prefix: "/billing/locks"})
//	...
//	defer locks.Close(ctx)
//	err = locks.Do(ctx, accountID, func(ctx context.Context) error {
//		token, _ := etcdlock.Token(ctx, accountID)
//		return store.Withdraw(ctx, accountID, 100, token)
//	})
//
// Unlike a hold in one process, a hold here can be lost: its lease may run out
// while the holder still works. The holder's context then ends with cause
// [ErrLost], normally [Config.Margin] before anyone else is granted the key. That
// warning can come late, and then only the [Token] protects the store. Read
// docs/cluster.md before you rely on either.
//
// Each request is one record on the process's lease. Every process follows all
// records under the prefix and works out from their order who holds what, once etcd has
// confirmed that it missed none. One owner goroutine keeps that view (internal/view) and
// this process's requests (internal/rules); the goroutines that talk to etcd only send
// it messages. The lease is renewed, and holders are warned, without the owner.
package etcdlock
