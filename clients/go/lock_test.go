package nxkv

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"os"
	"testing"
	"time"

	"nxkv/internal/pb"
)

func awaitWaiters(t *testing.T, kv *Client, key string, count uint32) {
	eventually(t, "the line", func() bool {
		var reply pb.ListResponse
		request := &pb.ListRequest{Prefix: []byte(key), Db: kv.db}
		must(0, kv.call(t.Context(), reads, "/nxkv.v1.Lock/List", request, &reply).orNil())
		return reply.Locks[0].Waiters == count
	})
}

func TestASecondTakerIsToldWhoHoldsItOrLeavesTheLineWithItsContext(t *testing.T) {
	ctx, kv, key := start(t)
	taking, cancel := context.WithCancel(ctx)
	lock := must(kv.Campaign(taking, key, "ann", long))
	busy, _ := errors.AsType[*Error](errOf(kv.TryLock(ctx, key, long)))
	is(t, busy, ErrLockBusy, ErrNotApplied)
	equal(t, bytes.HasPrefix(busy.Holder, []byte("ann#")), true)

	waited := make(chan error)
	go func() { waited <- errOf(kv.Lock(taking, key, long)) }()
	awaitWaiters(t, kv, key, 1)
	cancel()
	is(t, <-waited, context.Canceled)
	brief, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	busy, _ = errors.AsType[*Error](errOf(kv.Lock(brief, key, long)))
	is(t, busy, ErrLockBusy, context.DeadlineExceeded, ErrNotApplied)
	equal(t, bytes.HasPrefix(busy.Holder, []byte("ann#")), true)
	awaitWaiters(t, kv, key, 0)

	equal(t, []error{lock.Err(), lock.Unlock(), lock.Unlock()}, []error{nil, nil, nil})
	is(t, lock.Context().Err(), context.Canceled)
	equal(t, must(kv.Get(ctx, key)), nil)
}

func TestAFenceKeepsItsDatabase(t *testing.T) {
	ctx, kv, key := start(t)
	other := must(New(os.Getenv("NXKV_ENDPOINTS"), WithTimeout(time.Minute)))
	defer other.Close()
	equal(t, must(other.Txn(ctx, When(must(kv.Lock(ctx, key, long)).Fence()))).Succeeded, true)
}

func TestADeletedLockEndsItsContext(t *testing.T) {
	ctx, kv, key := start(t)
	lock := must(kv.Lock(ctx, key, 4*time.Second))
	derived, cancel := context.WithTimeout(lock.Context(), time.Minute)
	defer cancel()
	must(kv.Del(ctx, key))
	<-derived.Done()
	is(t, context.Cause(derived), ErrLockLost)
	is(t, lock.Unlock(), ErrLockLost)
}

func TestALockLapsesByWhicheverClockHasGoneFurther(t *testing.T) {
	ctx, kv, key := start(t)
	for clock := range len(moment{}) {
		lock := must(kv.Lock(ctx, key, long))
		done, sent := lock.Context().Done(), *lock.sent.Load()
		sent[clock] -= long
		lock.sent.Store(&sent)
		<-done
		is(t, lock.Unlock(), ErrLockLost)
	}
}

func TestAnObserverSeesEachLeader(t *testing.T) {
	ctx, kv, key := start(t)
	pull, stop := iter.Pull2(kv.Observe(ctx, key))
	defer stop()
	next := func() Leader {
		leader, err, _ := pull()
		return must(leader, err)
	}
	equal(t, next(), Leader{})
	lead := must(kv.Campaign(ctx, key, "a#1", long))
	equal(t, next(), Leader{"a#1", lead.Token()})
	equal(t, lead.Unlock(), nil)
	equal(t, next(), Leader{})
}

func TestOnceFreesItsKeyAfterAPanicAndStoresAfterACancellation(t *testing.T) {
	ctx, kv, key := start(t)
	func() {
		defer func() { equal(t, recover(), "broken") }()
		kv.Once(ctx, key, long, long, func(context.Context) ([]byte, error) { panic("broken") })
	}()
	request, cancel := context.WithCancel(ctx)
	must(kv.Once(request, key, long, long, func(context.Context) ([]byte, error) {
		cancel()
		return []byte("receipt"), nil
	}))
	equal(t, string(must(kv.Once(ctx, key, long, long, nil))), "receipt")
}

func TestOnceReturnsAResultThatItCannotStore(t *testing.T) {
	ctx, kv, key := start(t)
	result, err := kv.Once(ctx, key, long, long, func(context.Context) ([]byte, error) {
		return make([]byte, valueBytesMax), nil
	})
	is(t, err, ErrNotStored, ErrOutcomeUnknown)
	equal(t, len(result), valueBytesMax)
}
