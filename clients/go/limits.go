package nxkv

import (
	"math"
	"time"
)

// Forever is the TTL of a key that does not expire. A TTL of 0 is an error, as it is more often a mistake.
const Forever time.Duration = math.MaxInt64

// The server's limits, which the client checks before sending.
const (
	keyBytesMax     = 4 << 10
	valueBytesMax   = 1 << 20
	requestBytesMax = 4<<20 - 64 // less a request id
	labelBytesMax   = 1000
	databases       = 16
	durationMax     = 36_525 * 24 * time.Hour // the longest TTL; longer waits and timeouts are cut to it
)

const (
	// For connecting and hearing a node describe itself.
	greetingTimeout = 2 * time.Second
	// A frozen node is noticed within two intervals and the timeout, soon enough for a waiter to keep its place.
	pingInterval = 200 * time.Millisecond
	pingTimeout  = time.Second
	// How long a client that has no cluster yet waits for all endpoints, once one has answered.
	firstChoiceGrace = 500 * time.Millisecond
	// How long to wait for the leader's answer, after that of a node that can serve, or that cannot.
	readyGrace   = 50 * time.Millisecond
	unreadyGrace = 300 * time.Millisecond
	// The pause between searches for the leader doubles while they fail, as it may be no endpoint.
	seekPauseMin = 250 * time.Millisecond
	seekPauseMax = 8 * time.Second

	attemptTimeout = 3 * time.Second
	// The most time left for a node to say that a lock is busy, before the caller's deadline.
	answerMargin = 250 * time.Millisecond
	// A retry with less time than this would only put the outcome in doubt.
	retryTimeMin  = 100 * time.Millisecond
	retryPauseMin = 5 * time.Millisecond
	retryPauseMax = 200 * time.Millisecond

	// Below this, a renewal could not be counted on to arrive in time even on a quiet network.
	lockTTLMin = 100 * time.Millisecond
	// However long the TTL, a holder learns this soon that its lock was deleted.
	renewalIntervalMax  = 5 * time.Second
	renewalFailurePause = 50 * time.Millisecond
	// Timers stand still while the machine is suspended, so a holder looks at the clock this often.
	clockCheckInterval = 250 * time.Millisecond

	// A node sends a watch a response at least once a second.
	watchSilenceMax = 3 * time.Second
)

func checkKey(key string) *Error { return checkBytes("key", len(key), keyBytesMax) }

func checkValue(value []byte) *Error { return checkBytes("value", len(value), valueBytesMax) }

func checkBytes(what string, bytes, bytesMax int) *Error {
	if bytes > bytesMax {
		return invalid("the %s has %d bytes, and the limit is %d", what, bytes, bytesMax)
	}
	return nil
}

func checkTTL(ttl time.Duration) *Error {
	if ttl <= 0 || ttl > durationMax {
		return invalid("a TTL must be more than 0 and at most 100 years")
	}
	return nil
}

// millis rounds up, so that a key never lives less than was asked.
func millis(duration time.Duration) uint64 {
	return uint64((duration + time.Millisecond - 1) / time.Millisecond)
}
