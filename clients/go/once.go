package nxkv

import (
	"bytes"
	"context"
	"time"
)

// While the work runs, its key is a lock with this label. Then it holds the prefix and the result. The Rust and
// Python clients use the same form.
const (
	underWayLabel = "under way"
	donePrefix    = "done:"
)

// Once calls work and stores its result for keep, or returns the result that an earlier caller stored. It fails
// with [ErrUnderWay] while another caller is at work.
//
// If work fails or panics, nothing is stored and the next caller tries again. If the process dies between the
// work and the record, the next caller does the work again, once ttl has passed.
//
// The record is tried for as long as the claim has left, and at least for the client's timeout. Once the context
// has ended, Once waits for it for one more timeout, and then leaves it to the background. With [ErrNotStored] or
// [ErrLockLost] the work was done, and its result is returned too.
func (c *Client) Once(
	ctx context.Context, key string, ttl, keep time.Duration, work func(context.Context) ([]byte, error),
) ([]byte, error) {
	expiry := WithTTL(keep)
	if expiry.err != nil {
		return nil, expiry.err
	}
	claim, err := c.lock(ctx, key, ttl, underWayLabel, false)
	switch {
	case err == nil:
	case err.Cause != ErrLockBusy:
		return nil, err
	case bytes.HasPrefix(err.Holder, []byte(donePrefix)):
		return err.Holder[len(donePrefix):], nil
	case bytes.HasPrefix(err.Holder, []byte(underWayLabel+"#")):
		return nil, fail(ErrUnderWay, "the work for %q is under way", key)
	default:
		return nil, fail(ErrRefused, "the key %q holds a value that Once did not write", key)
	}

	worked := false
	defer func() {
		if !worked {
			claim.Unlock()
		}
	}()
	result, failure := work(ctx)
	if failure != nil {
		return nil, failure
	}
	worked = true

	record, stored := append([]byte(donePrefix), result...), make(chan *Error, 1)
	if !c.spawn(func() { stored <- claim.store(record, expiry) }) {
		return result, notStored(errClosed.Message)
	}
	select {
	case err = <-stored:
	case <-ctx.Done():
		select {
		case err = <-stored:
		case <-time.After(c.timeout):
			err = notStored(ctx.Err().Error())
		}
	}
	return result, err.orNil()
}

// store replaces the claim with the record.
func (l *Lock) store(record []byte, expiry SetOption) *Error {
	defer l.stop() // without a record, a release would only have the work done again sooner
	// A claim that ran out does no harm if nobody has taken its place.
	txn := When(l.Fence()).Then(Set(l.key, record, expiry)).Otherwise(Set(l.key, record, expiry, IfAbsent()))
	// One long call, since a second would take the record of the first for another caller's.
	switch stored, err := l.client.transact(l.client.life, max(l.client.timeout, l.TimeLeft()), txn); {
	case err != nil:
		return notStored(err.Message)
	case !stored.Results[0].Changed:
		return fail(ErrLockLost, "the work for %q was done, but another caller had taken it over", l.key).
			with(ErrOutcomeUnknown)
	}
	return nil
}

func notStored(why string) *Error {
	return fail(ErrNotStored, "%v: %s", ErrNotStored, why).with(ErrOutcomeUnknown)
}
