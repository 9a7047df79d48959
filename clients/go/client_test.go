package nxkv

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"
)

// No test waits this out, so a lock that comes free was released.
const long = 10 * time.Minute

// start returns a client of the cluster in NXKV_ENDPOINTS, which tests/sdk/run.sh sets, and an unused key. The
// test fails if a goroutine outlives the client.
func start(t *testing.T) (context.Context, *Client, string) {
	before := runtime.NumGoroutine()
	kv := must(New(os.Getenv("NXKV_ENDPOINTS"), WithDB(3), WithTimeout(time.Minute)))
	t.Cleanup(func() {
		kv.Close()
		eventually(t, "the goroutines to end", func() bool { return runtime.NumGoroutine() <= before })
	})
	return t.Context(), kv, "test/" + rand.Text()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errOf[T any](_ T, err error) error { return err }

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func is(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("%v is not %v", err, target)
		}
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting for", what)
		}
	}
}

func TestTheCommands(t *testing.T) {
	ctx, kv, key := start(t)
	equal(t, must(kv.Get(ctx, key)), nil)
	equal(t, must(kv.TTL(ctx, key)), nil)
	equal(t, must(kv.Set(ctx, key, nil, IfPresent())), 0)
	claim, lost := must(kv.SetNX(ctx, key, []byte("a"), long)), must(kv.SetNX(ctx, key, nil, Forever))
	equal(t, []any{claim.Won, lost.Won, string(lost.Holder.Value), lost.Holder.Token}, []any{true, false, "a", claim.Token})
	for _, condition := range []SetOption{IfAbsent(), IfEqual(nil), IfNotEqual([]byte("a"))} {
		equal(t, must(kv.Set(ctx, key, nil, condition)), 0)
	}
	equal(t, must(kv.Set(ctx, key, []byte("1"), IfEqual([]byte("a")), KeepTTL())) > claim.Token, true)
	equal(t, must(kv.TTL(ctx, key)).TTL.Round(long), long)
	equal(t, must(kv.Incr(ctx, key, -3)), -2)
	equal(t, must(kv.Persist(ctx, key)), true)
	equal(t, must(kv.Get(ctx, key)).TTL, Forever)
	equal(t, must(kv.Expire(ctx, key, long)), true)
	equal(t, string(must(kv.GetSet(ctx, key, []byte("x"))).Value), "-2")
	is(t, errOf(kv.Incr(ctx, key, 1)), ErrNotANumber, ErrNotApplied)
	otherDatabase := must(New(os.Getenv("NXKV_ENDPOINTS"), WithTimeout(time.Minute)))
	defer otherDatabase.Close()
	equal(t, must(otherDatabase.Get(ctx, key)), nil)
	equal(t, must(kv.DelIfEqual(ctx, key, nil)), false)
	equal(t, must(kv.Del(ctx, key, key+"2")), 1)
}

func TestATransactionTakesOneBranch(t *testing.T) {
	ctx, kv, key := start(t)
	token := must(kv.Set(ctx, key, []byte("paid")))
	ship := When(Present(key), Absent(key+"2"), Equal(key, []byte("paid")), NotEqual(key, nil),
		HasToken(key, token), HasRevision(key, must(kv.Get(ctx, key)).Revision)).
		Then(Set(key, []byte("shipped")), Incr(key+"2", 1)).Otherwise(Get(key))
	first, second := must(kv.Txn(ctx, ship)), must(kv.Txn(ctx, ship))
	equal(t, []any{first.Succeeded, first.Results[1].Number}, []any{true, int64(1)})
	equal(t, []any{second.Succeeded, string(second.Results[0].Item.Value)}, []any{false, "shipped"})
}

func TestAScanCrossesPagesAndAReplyMayBeLarge(t *testing.T) {
	ctx, kv, prefix := start(t)
	var keys, found []string
	var sets []Op
	for number := range 1001 {
		keys = append(keys, fmt.Sprintf("%s/%04d", prefix, number))
		sets = append(sets, Set(keys[number], nil))
	}
	must(kv.Txn(ctx, When().Then(sets...)))
	for item, err := range kv.Scan(ctx, prefix) {
		found = append(found, must(item, err).Key)
	}
	equal(t, found, keys)

	must(kv.Set(ctx, prefix, make([]byte, valueBytesMax)))
	get := Get(prefix)
	equal(t, len(must(kv.Txn(ctx, When().Then(get, get, get, get, get))).Results), 5)
}

func TestAWatchGivesStateThenEventsAndOutlastsAContext(t *testing.T) {
	ctx, kv, key := start(t)
	must(kv.Set(ctx, key+"a", []byte("1")))
	watcher := must(kv.Watch(ctx, key, Prefix(), InitialState()))
	equal(t, []any{len(watcher.State), watcher.State[0].Key}, []any{1, key + "a"})
	brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	is(t, errOf(watcher.Next(brief)), context.DeadlineExceeded)

	must(kv.Txn(ctx, When().Then(Set(key+"b", nil), Del(key+"a"))))
	equal(t, must(watcher.Next(ctx)).Key, key+"b")
	watcher.Close()
	is(t, errOf(watcher.Next(ctx)), ErrClosed)
	watcher = must(kv.Watch(ctx, key, Prefix(), FromRevision(watcher.ResumeRevision())))
	equal(t, must(watcher.Next(ctx)).Kind, EventDelete)
}

func TestBadInputIsNamed(t *testing.T) {
	ctx, kv, key := start(t)
	const endpoints = " [::1]:1 , a:2,\r\n"
	large := Set(key, make([]byte, valueBytesMax))
	for cause, err := range map[string]error{
		"no endpoint":            errOf(New(" , ")),
		`"db" is not HOST:PORT`:  errOf(New("a:1,db")),
		`"a:70000" is not`:       errOf(New("a:70000")),
		`endpoint "a:1/0" is no`: errOf(New("redis://ann:secret@a:1/0")),
		"printable ASCII":        errOf(New(endpoints, WithToken("a\nb"))),
		"no PEM certificate":     errOf(New(endpoints, WithTLSCA([]byte("ca.pem")))),
		"no database 16":         errOf(New(endpoints, WithDB(16))),
		"timeout":                errOf(New(endpoints, WithTimeout(0))),
		"key has 4097 bytes":     errOf(kv.Get(ctx, strings.Repeat("k", 4097))),
		"a TTL must be":          errOf(kv.Set(ctx, key, nil, WithTTL(0))),
		"100 years":              errOf(kv.Once(ctx, key, long, -1, nil)),
		"100 ms":                 errOf(kv.Lock(ctx, key, time.Millisecond)),
		"at least one key":       errOf(kv.Del(ctx)),
		"the request has":        errOf(kv.Txn(ctx, When().Then(large, large, large, large))),
		"an Op":                  errOf(kv.Txn(ctx, When().Then(Op{}))),
		"a Guard":                errOf(kv.Txn(ctx, When(Guard{}))),
	} {
		is(t, err, ErrInvalid, ErrNotApplied)
		if !strings.Contains(err.Error(), cause) {
			t.Errorf("%q does not say %q", err, cause)
		}
	}
}

func TestNoFormatPrintsTheToken(t *testing.T) {
	kv := must(New("a:1", WithToken("secret")))
	defer kv.Close()
	for _, format := range []string{"%v", "%+v", "%#v", "%s", "%d"} {
		for _, value := range []any{kv, struct{ kv *Client }{kv}} {
			if text := fmt.Sprintf(format, value); strings.Contains(text, "secret") {
				t.Errorf("%s gives %s", format, text)
			}
		}
	}
}

func TestACallEndsWithItsTimeoutOrItsContext(t *testing.T) {
	ctx, _, key := start(t)
	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	hasty := must(New(silent.Addr().String(), WithTimeout(100*time.Millisecond)))
	defer hasty.Close()
	is(t, errOf(hasty.Incr(ctx, key, 1)), ErrUnavailable, ErrNotApplied)
	is(t, errOf(hasty.Lock(ctx, key, long)), ErrUnavailable, ErrNotApplied)
	is(t, errOf(hasty.Watch(ctx, key)), ErrUnavailable, ErrNotApplied)

	patient := must(New(silent.Addr().String(), WithTimeout(Forever)))
	defer patient.Close()
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	is(t, errOf(patient.Incr(brief, key, 1)), context.DeadlineExceeded, ErrNotApplied)
}

func TestClosingEndsAllThatWaitsAndAllLaterUse(t *testing.T) {
	ctx, kv, key := start(t)
	lock, watcher := must(kv.Lock(ctx, key, long)), must(kv.Watch(ctx, key+"2"))
	waits := make(chan error)
	go func() { waits <- errOf(kv.Lock(ctx, key, long)) }()
	go func() { waits <- errOf(watcher.Next(ctx)) }()
	awaitWaiters(t, kv, key, 1)
	kv.Close()
	is(t, lock.Err(), ErrLockLost)
	for _, err := range []error{<-waits, <-waits, errOf(kv.Get(ctx, key)), errOf(kv.Watch(ctx, key))} {
		is(t, err, ErrClosed)
	}
}
