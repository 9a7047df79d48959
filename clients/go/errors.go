package nxkv

import (
	"cmp"
	"errors"
	"fmt"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The outcomes. To [errors.Is], every error of this package is exactly one of them.
var (
	// ErrNotApplied means that the call had no effect, and never will. A failed read is always this.
	ErrNotApplied = errors.New("not applied")
	// ErrOutcomeUnknown means that the call may have taken effect, or may yet.
	ErrOutcomeUnknown = errors.New("outcome unknown")
)

// The causes. Every error of this package is one of them too, or else the error of the caller's context.
var (
	ErrInvalid         = errors.New("a request or a setting is malformed or past a limit")
	ErrNotANumber      = errors.New("the value is no integer, or the sum overflows")
	ErrWrongType       = errors.New("the key holds a collection, not a string")
	ErrFull            = errors.New("the store is at its data limit")
	ErrOverloaded      = errors.New("there are too many requests, waiters or watchers")
	ErrUnavailable     = errors.New("no node could be reached, or none found a quorum, in time")
	ErrSessionExpired  = errors.New("the cluster forgot the session during a write's retries")
	ErrStaleRequest    = errors.New("the cluster had already forgotten the write's reply")
	ErrHistoryGone     = errors.New("no node within reach has the events that the watch needs")
	ErrUnauthenticated = errors.New("the token is missing or wrong")
	ErrForbidden       = errors.New("the token does not allow this call")
	ErrRefused         = errors.New("the endpoints lead to two clusters, or the key holds another's value")
	ErrLockBusy        = errors.New("another holds the lock")
	ErrLockLost        = errors.New("the lock was lost")
	ErrNotStored       = errors.New("the work was done, but its result may not be stored")
	ErrUnderWay        = errors.New("another caller is doing the work")
	ErrClosed          = errors.New("the client or the watch is closed")
)

var byReason = map[string]error{
	"INVALID":         ErrInvalid,
	"NOT_A_NUMBER":    ErrNotANumber,
	"WRONG_TYPE":      ErrWrongType,
	"FULL":            ErrFull,
	"OVERLOADED":      ErrOverloaded,
	"UNAVAILABLE":     ErrUnavailable,
	"SESSION_EXPIRED": ErrSessionExpired,
	"STALE_REQUEST":   ErrStaleRequest,
	"HISTORY_GONE":    ErrHistoryGone,
	"UNAUTHENTICATED": ErrUnauthenticated,
	"FORBIDDEN":       ErrForbidden,
}

var errClosed = fail(ErrClosed, "the client is closed")

// An Error is a call that failed, after whatever retries were safe.
type Error struct {
	Cause   error // such as [ErrUnavailable]
	Outcome error // [ErrNotApplied] or [ErrOutcomeUnknown]
	Message string
	// Holder is, for [ErrLockBusy], the lock's owner: a label, "#" and a random number, if one of nxkv's
	// clients took it.
	Holder []byte

	ended error // the context's error, if that ended a wait for a busy lock
}

func (e *Error) Error() string { return fmt.Sprintf("nxkv: %s (%v)", e.Message, e.Outcome) }

// Unwrap returns the cause and the outcome.
func (e *Error) Unwrap() []error {
	if e.ended != nil {
		return []error{e.Cause, e.Outcome, e.ended}
	}
	return []error{e.Cause, e.Outcome}
}

func (e Error) with(outcome error) *Error {
	e.Outcome = outcome
	return &e
}

// orNil keeps a nil *Error from becoming an error that is not nil.
func (e *Error) orNil() error {
	if e == nil {
		return nil
	}
	return e
}

func fail(cause error, format string, args ...any) *Error {
	return &Error{Cause: cause, Outcome: ErrNotApplied, Message: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) *Error { return fail(ErrInvalid, format, args...) }

func silent(address string) *Error { return fail(ErrUnavailable, "%s: no answer in time", address) }

// fromStatus reads a failure of gRPC. No status code proves that a call was not applied: only nxkv's own word does.
func fromStatus(address string, err error) *Error {
	if err == nil {
		return nil
	}
	failure := status.Convert(err)
	for _, detail := range failure.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.Domain == "nxkv" {
			refusal := fail(cmp.Or(byReason[info.Reason], ErrRefused), "%s", failure.Message())
			if info.Metadata["outcome"] != "not_applied" {
				refusal.Outcome = ErrOutcomeUnknown
			}
			return refusal
		}
	}
	if failure.Code() == codes.DeadlineExceeded {
		return silent(address).with(ErrOutcomeUnknown)
	}
	return fail(ErrUnavailable, "%s: %s", address, failure.Message()).with(ErrOutcomeUnknown)
}
