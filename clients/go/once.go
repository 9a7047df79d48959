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
// work and the record, the next caller does the work again, once ttl has passed. A result is stored even if the
// context has ended meanwhile. If that fails, Once returns both the result and an [ErrOutcomeUnknown].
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
		if worked {
			claim.stop() // without a record, a release would only have the work done again sooner
		} else {
			claim.Unlock()
		}
	}()
	result, failure := work(ctx)
	if failure != nil {
		return nil, failure
	}
	worked = true

	// A claim that ran out does no harm if nobody has taken its place.
	record := append([]byte(donePrefix), result...)
	store := When(claim.Fence()).Then(Set(key, record, expiry)).Otherwise(Set(key, record, expiry, IfAbsent()))
	stored, err := c.transact(context.WithoutCancel(ctx), store)
	switch {
	case err != nil:
		err = fail(err.Cause, "the work was done, but its result may not be stored: %s", err.Message)
	case !stored.Results[0].Changed:
		err = fail(ErrLockLost, "the work for %q was done, but another caller had taken it over", key)
	default:
		return result, nil
	}
	return result, err.with(ErrOutcomeUnknown)
}
