package nxkv

import (
	"cmp"
	"context"
	"math/rand/v2"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
)

// An effect is what sending a call does.
type effect int

const (
	reads      effect = iota
	idempotent        // the same however often it is sent
	identified        // as that, thanks to a request id, under which every attempt gets the first one's reply
	acquires          // idempotent, and a full line is reported rather than tried again
	waits             // as that, and the node may hold it for as long as the caller's context lasts
)

// retry makes attempts until the timeout, and decides what to say on giving up.
//
//	An attempt ends with                             Then
//	a reply                                          that is the result, whatever came before
//	no connection, no answer, or ErrUnavailable      choose a node anew and try again
//	ErrOverloaded                                    try again, unless a lock call was turned away
//	ErrSessionExpired, and no attempt is in doubt    try again in a new session
//	any other failure, or the deadline               give up
//
// An attempt whose outcome is unknown may still be applied later. So from then on the call's outcome is unknown
// too, even if every later attempt is plainly refused.
func (c *Client) retry(
	caller context.Context, effect effect, timeout time.Duration, attempt func(context.Context, *node) *Error,
) *Error {
	patience := attemptTimeout
	if effect == waits {
		patience = timeout
	}
	ctx, cancel := context.WithTimeout(caller, timeout)
	defer cancel()
	deadline, _ := ctx.Deadline()
	timeMin := min(retryTimeMin, time.Until(deadline)/4)

	var last *Error
	outcome, pause := ErrNotApplied, time.Duration(0)
	for ctx.Err() == nil && c.life.Err() == nil {
		n, err := c.router.node(ctx)
		if n != nil {
			ctx, cancel := context.WithTimeout(ctx, patience)
			err = attempt(ctx, n)
			cancel()
			if err == nil {
				return nil
			}
		}
		if err == nil {
			break
		}
		last = err
		if effect == identified && (err.Cause == ErrNotANumber || err.Cause == ErrWrongType || err.Cause == ErrFull) {
			return err // only the state machine refuses like this, so it is the write's one real reply
		}
		if effect != reads && err.Outcome == ErrOutcomeUnknown {
			outcome = ErrOutcomeUnknown
		}
		// A call that its caller cut short says nothing against the node.
		impatient := caller.Err() == context.Canceled || (effect == waits && time.Until(deadline) <= timeMin)
		if n != nil && err.Cause == ErrUnavailable && !impatient {
			c.router.abandon(n)
		}
		if !mayRetry(err, effect, outcome == ErrOutcomeUnknown) || time.Until(deadline) <= pause+timeMin {
			break
		}
		sleep(ctx, pause/2+rand.N(pause/2+1))
		pause = min(max(pause*2, retryPauseMin), retryPauseMax)
	}

	last = cmp.Or(last, fail(ErrUnavailable, "no answer from %s", strings.Join(c.addresses, ", "))).with(outcome)
	if c.life.Err() != nil {
		return errClosed.with(outcome)
	}
	if last.Cause == ErrUnavailable {
		// Rather than start a hopeless attempt, the call may have ended just before the caller's deadline.
		if theirs, ok := caller.Deadline(); ok && theirs.Equal(deadline) {
			<-caller.Done()
		}
		if ended := caller.Err(); ended != nil {
			return fail(ended, "%v: %s", ended, last.Message).with(outcome)
		}
	}
	return last
}

// mayRetry tells whether another attempt could fare better.
func mayRetry(err *Error, effect effect, inDoubt bool) bool {
	switch err.Cause {
	case ErrUnavailable:
		return true
	case ErrOverloaded:
		return inDoubt || (effect != acquires && effect != waits)
	case ErrSessionExpired:
		return !inDoubt
	}
	return false
}

// call sends a request that needs no id until it is answered.
func (c *Client) call(ctx context.Context, effect effect, method string, request, reply proto.Message) *Error {
	return c.retry(ctx, effect, c.timeout, func(ctx context.Context, n *node) *Error {
		return c.send(ctx, n, method, request, reply)
	})
}

// send makes one attempt.
func (c *Client) send(ctx context.Context, n *node, method string, request, reply proto.Message) *Error {
	if left := c.router.check(n); left != nil {
		return left
	}
	follower, err := n.call(ctx, method, request, reply)
	if left := c.router.check(n); left != nil {
		return left.with(ErrOutcomeUnknown) // whatever a cluster says once the client has left it does not count
	}
	if follower {
		c.router.seekLeader()
	}
	return err
}
