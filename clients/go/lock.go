package nxkv

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"nxkv/internal/pb"
)

// A Lock is a lock that is held. It renews itself until Unlock.
//
// A process can be paused just after it has checked the lock. So pass Token or Fence along with each write that
// the lock protects.
type Lock struct {
	client *Client
	key    string
	owner  []byte // no two share one, or the late release of one could free the next
	ttl    time.Duration
	token  uint64

	// The holder trusts its lock for a TTL from when it sent the request, which is before the cluster began to count.
	sent     atomic.Pointer[moment]
	life     context.Context
	end      context.CancelCauseFunc
	unlocked atomic.Bool
}

// Lock waits for a lock for as long as the context lasts, also through outages once it is in line. Waiters are
// served in the order in which they came. The context plays no part once the lock is held. If its deadline
// finds the lock still held, the error is both [ErrLockBusy] and [context.DeadlineExceeded].
//
// If the holder dies, the lock is free within the TTL, which must be at least 100 ms. A TTL of several seconds
// lets the holder outlast a failover.
func (c *Client) Lock(ctx context.Context, name string, ttl time.Duration) (*Lock, error) {
	l, err := c.lock(ctx, name, ttl, "", true)
	return l, err.orNil()
}

// TryLock is as Lock, but fails with [ErrLockBusy] rather than wait.
func (c *Client) TryLock(ctx context.Context, name string, ttl time.Duration) (*Lock, error) {
	l, err := c.lock(ctx, name, ttl, "", false)
	return l, err.orNil()
}

func (c *Client) lock(ctx context.Context, key string, ttl time.Duration, label string, wait bool) (*Lock, *Error) {
	if err := cmp.Or(checkKey(key), checkTTL(ttl), checkBytes("name", len(label), labelBytesMax)); err != nil {
		return nil, err
	}
	if ttl < lockTTLMin {
		return nil, invalid("a lock that renews itself needs a TTL of at least 100 ms")
	}
	l := &Lock{client: c, key: key, owner: fmt.Appendf(nil, "%s#%016x", label, rand.Uint64()), ttl: ttl}
	if err := l.acquire(ctx, wait); err != nil {
		if err.Outcome == ErrOutcomeUnknown {
			l.withdraw()
		}
		return nil, err
	}
	l.life, l.end = context.WithCancelCause(context.WithoutCancel(ctx))
	if !c.spawn(l.keep) || !c.spawn(l.watchClock) {
		return nil, errClosed.with(ErrOutcomeUnknown)
	}
	return l, nil
}

func (l *Lock) acquire(ctx context.Context, wait bool) *Error {
	tooSlow := fail(ErrUnavailable, "the cluster answers too slowly to keep a lock with so short a TTL")
	request := &pb.AcquireRequest{Key: []byte(l.key), Owner: l.owner, TtlMs: millis(l.ttl), Db: l.client.db}
	var reply pb.AcquireResponse
	ask := func(effect effect, timeout time.Duration) *Error {
		return l.client.retry(ctx, effect, timeout, func(ctx context.Context, n *node) *Error {
			request.WaitMs = 0
			if effect == waits {
				// The node ends the wait just before the deadline, and so can say who holds the lock.
				deadline, _ := ctx.Deadline()
				left := time.Until(deadline)
				request.WaitMs = millis(max(left-min(answerMargin, left/4), time.Millisecond))
			}
			return l.client.send(ctx, n, "/nxkv.v1.Lock/Acquire", request, &reply)
		})
	}
again:
	// Trying once first spares a free lock a renewal, and a wrong address a long wait.
	sent := readClocks()
	err := ask(acquires, l.client.timeout)
	waited := err == nil && !reply.Acquired && wait
	if waited {
		err = ask(waits, durationMax)
	}
	if err != nil {
		return err
	}
	if !reply.Acquired {
		busy := fail(ErrLockBusy, "the lock %q is held by another", l.key)
		busy.Holder = reply.Holder.GetOwner()
		if waited {
			sleep(ctx, answerMargin) // what is left of the context
			busy.ended = cmp.Or(ctx.Err(), context.DeadlineExceeded)
		}
		return busy
	}
	l.token = reply.Token

	// A request that waited says little about when the grant came, so a renewal follows it.
	giveUp := time.Now().Add(l.client.timeout)
	for stale := waited || sent.elapsed() > l.interval(); stale; stale = sent.elapsed() > l.ttl/2 {
		if time.Now().After(giveUp) {
			return tooSlow.with(ErrOutcomeUnknown)
		}
		sent = readClocks()
		switch held, err := l.renew(ctx); {
		case err != nil:
			return err.with(ErrOutcomeUnknown) // the grant stands, whatever became of the renewal
		case !held && wait:
			goto again
		case !held:
			return tooSlow.with(ErrOutcomeUnknown)
		}
	}
	l.sent.Store(&sent)
	return nil
}

func (l *Lock) interval() time.Duration { return min(l.ttl/4, renewalIntervalMax) }

func (l *Lock) renew(ctx context.Context) (bool, *Error) {
	request := &pb.RenewRequest{Key: []byte(l.key), Owner: l.owner, TtlMs: millis(l.ttl), Token: l.token, Db: l.client.db}
	var reply pb.RenewResponse
	err := l.client.call(ctx, idempotent, "/nxkv.v1.Lock/Renew", request, &reply)
	return reply.Held, err
}

func (l *Lock) release() (bool, *Error) {
	request := &pb.ReleaseRequest{Key: []byte(l.key), Owner: l.owner, Db: l.client.db, Id: &pb.RequestId{}}
	var reply pb.ReleaseResponse
	err := l.client.exactlyOnce(l.client.life, l.client.timeout, "/nxkv.v1.Lock/Release", request, &reply)
	return reply.Released, err
}

// withdraw releases in the background. Nobody hears if that fails, and the TTL makes up for it.
func (l *Lock) withdraw() { l.client.spawn(func() { l.release() }) }

// keep renews the lock until it is lost or released.
func (l *Lock) keep() {
	for sleep(l.life, l.interval()-l.sent.Load().elapsed()) && l.Err() == nil {
		// The TTL counts from the first attempt, so a call that has dragged on is worth less than a new one.
		ctx, cancel := context.WithTimeout(l.life, l.ttl/2)
		sent := readClocks()
		held, err := l.renew(ctx)
		cancel()
		switch {
		case err != nil:
			sleep(l.life, renewalFailurePause)
		case !held:
			l.end(l.lost("it was deleted or taken over"))
		case l.Err() == nil:
			l.sent.Store(&sent)
		}
	}
}

// watchClock ends the lock's context on time, even if nobody asks and a renewal is stuck.
func (l *Lock) watchClock() {
	for l.Err() == nil {
		select {
		case <-time.After(min(l.TimeLeft(), clockCheckInterval)):
		case <-l.life.Done():
		case <-l.client.life.Done():
		}
	}
}

func (l *Lock) lost(why string) *Error {
	return fail(ErrLockLost, "the lock %q was lost: %s", l.key, why).with(ErrOutcomeUnknown)
}

// Token returns the fencing token, which is higher than that of every earlier holder.
func (l *Lock) Token() uint64 { return l.token }

// Fence returns a guard for a transaction, which holds only while this grant does. It keeps the lock's database.
func (l *Lock) Fence() Guard {
	return Guard{l.key, nil, func(g *pb.Guard) { g.Db, g.Condition = l.client.db, &pb.Guard_Token{Token: l.token} }}
}

// TimeLeft returns how long the lock can be trusted if no further renewal succeeds.
func (l *Lock) TimeLeft() time.Duration {
	if l.life.Err() != nil {
		return 0
	}
	// A tenth is held back, for clocks that run at different rates and for the holder to act.
	return max(l.ttl-l.ttl/10-l.sent.Load().elapsed(), 0)
}

// Err is nil while the lock can be trusted, and from then on an [ErrLockLost] that says why not.
//
// If renewals fail, that is a tenth of the TTL before the cluster could give the lock to another. It reads the
// clock, so it is right at once after the process or the machine was suspended.
func (l *Lock) Err() error {
	switch {
	case l.life.Err() != nil:
	case l.client.life.Err() != nil:
		l.end(l.lost("its client was closed"))
	case l.TimeLeft() == 0:
		l.end(l.lost("it could not be renewed in time"))
	}
	return context.Cause(l.life)
}

// Context returns a context for the work that the lock protects. It is cancelled as soon as Err is not nil, with
// that as its cause, and has the values of the context that took the lock.
func (l *Lock) Context() context.Context { return lockContext{l.life, l} }

// A lockContext reads the clock when it is asked, as after a pause the asker may run before watchClock does.
type lockContext struct {
	context.Context
	lock *Lock
}

func (c lockContext) Done() <-chan struct{} {
	c.lock.Err()
	return c.Context.Done()
}

func (c lockContext) Err() error {
	c.lock.Err()
	return c.Context.Err()
}

// Unlock frees the lock for the next waiter, and fails with [ErrLockLost] if it had been lost. It takes no
// context, so that it also works when deferred in a call that was cancelled. A second call does nothing.
func (l *Lock) Unlock() error {
	if l.unlocked.Swap(true) {
		return nil
	}
	if err := l.stop(); err != nil {
		l.withdraw()
		return err
	}
	released, err := l.release()
	if err == nil && !released {
		return l.lost("it was deleted or taken over")
	}
	return err.orNil()
}

// stop ends the renewals, and returns what Err was. The cluster is not told.
func (l *Lock) stop() error {
	defer l.end(l.lost("it was released"))
	return l.Err()
}
