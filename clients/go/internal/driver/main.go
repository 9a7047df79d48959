// Does what its standard input says, for the scenarios in tests/sdk. driver.rs there lists the commands.
package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"nxkv"
)

var (
	input         = bufio.NewScanner(os.Stdin)
	errToldToFail = errors.New("failed")
	causes        = map[error]string{
		nxkv.ErrForbidden:       "Forbidden",
		nxkv.ErrHistoryGone:     "HistoryGone",
		nxkv.ErrInvalid:         "Invalid",
		nxkv.ErrLockLost:        "LockLost",
		nxkv.ErrNotStored:       "NotStored",
		nxkv.ErrRefused:         "Refused",
		nxkv.ErrSessionExpired:  "SessionExpired",
		nxkv.ErrUnauthenticated: "Unauthenticated",
		nxkv.ErrUnavailable:     "Unavailable",
	}
)

type driver struct {
	kv      *nxkv.Client
	lock    *nxkv.Lock
	watcher *nxkv.Watcher
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func millis(word string) time.Duration { return must(time.ParseDuration(word + "ms")) }

func (d *driver) count(ctx context.Context, key string) string {
	var stop atomic.Bool
	var workers sync.WaitGroup
	var sums [3][]byte
	for i := range sums {
		workers.Go(func() {
			for !stop.Load() {
				sums[i] = fmt.Append(sums[i], must(d.kv.Incr(ctx, key, 1)), " ")
			}
		})
	}
	input.Scan()
	stop.Store(true)
	workers.Wait()
	return string(bytes.Join(sums[:], nil))
}

func work(context.Context) ([]byte, error) {
	fmt.Println("working")
	if input.Scan(); input.Text() == "fail" {
		return nil, errToldToFail
	}
	return []byte(input.Text()), nil
}

func (d *driver) obey(ctx context.Context, words []string) (answer any, err error) {
	switch words[0] {
	case "setnx":
		claim, err := d.kv.SetNX(ctx, words[1], bytes.Repeat([]byte("v"), must(strconv.Atoi(words[2]))), millis(words[3]))
		return map[bool]string{true: "won", false: "lost"}[claim.Won], err
	case "incr":
		return d.kv.Incr(ctx, words[1], 1)
	case "count":
		return d.count(ctx, words[1]), nil
	case "lock":
		lock, err := d.kv.Campaign(ctx, words[1], words[3], millis(words[2]))
		if err != nil {
			return nil, err
		}
		d.lock = lock
		return lock.Token(), nil
	case "held":
		return d.lock.Context().Err() == nil, nil
	case "fenced":
		done, err := d.kv.Txn(ctx, nxkv.When(d.lock.Fence()).Then(nxkv.Set(words[1], []byte("v"))))
		return done.Succeeded, err
	case "unlock":
		if err = d.lock.Unlock(); errors.Is(err, nxkv.ErrLockLost) {
			return false, nil
		}
		return true, err
	case "leader":
		leader, err := d.kv.Leader(ctx, words[1])
		return leader.Name, err
	case "watch":
		d.watcher, err = d.kv.Watch(ctx, words[1], nxkv.Prefix(), nxkv.FromRevision(must(strconv.ParseUint(words[2], 10, 64))))
		return "watching", err
	case "next":
		event, err := d.watcher.Next(ctx)
		return string(event.Value), err
	case "once":
		result, err := d.kv.Once(ctx, words[1], millis(words[2]), 10*time.Minute, work)
		if errors.Is(err, nxkv.ErrUnderWay) {
			return "under way", nil
		}
		return string(result), err
	}
	return nil, fmt.Errorf("unknown command: %q", words)
}

func main() {
	options := []nxkv.Option{nxkv.WithTimeout(millis(os.Getenv("TIMEOUT_MS")))}
	if token, given := os.LookupEnv("TOKEN"); given {
		options = append(options, nxkv.WithToken(token))
	}
	if path, given := os.LookupEnv("TLS_CA"); given {
		options = append(options, nxkv.WithTLSCA(must(os.ReadFile(path))))
	}
	d := driver{kv: must(nxkv.New(os.Getenv("ENDPOINTS"), options...))}
	defer d.kv.Close()
	for input.Scan() {
		answer, err := d.obey(context.Background(), strings.Fields(input.Text()))
		if failure, ok := errors.AsType[*nxkv.Error](err); ok {
			answer = fmt.Sprintf("%s: %v", causes[failure.Cause], err)
		} else if err != nil {
			answer = err
		}
		fmt.Println(answer)
	}
}
