// Package clients tests go-redis and redsync against the server at REDIS_URL.
package clients

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
)

const workers, rounds = 6, 5

func connect(t *testing.T) *redis.Client {
	options, err := redis.ParseURL(os.Getenv("REDIS_URL"))
	if err != nil {
		t.Fatal(err)
	}
	client := redis.NewClient(options)
	t.Cleanup(func() { client.Close() })
	return client
}

// race runs a step several times in each of several goroutines.
func race(t *testing.T, step func() error) {
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for range rounds {
				if err := step(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	group.Wait()
}

func mutex(client *redis.Client, name string) *redsync.Mutex {
	return redsync.New(goredis.NewPool(client)).NewMutex(name,
		redsync.WithExpiry(time.Minute), redsync.WithTries(5000), redsync.WithRetryDelay(50*time.Millisecond))
}

func extendAndUnlock(lock *redsync.Mutex) error {
	if ok, err := lock.Extend(); !ok {
		return fmt.Errorf("not extended: %w", err)
	}
	if ok, err := lock.Unlock(); !ok {
		return fmt.Errorf("not unlocked: %w", err)
	}
	return nil
}

func TestRedsyncKeepsHoldersApart(t *testing.T) {
	client := connect(t)
	var inside atomic.Int32
	race(t, func() error {
		lock := mutex(client, "job")
		if err := lock.Lock(); err != nil {
			return err
		}
		if inside.Add(1) != 1 {
			return errors.New("two holders")
		}
		time.Sleep(10 * time.Millisecond)
		inside.Add(-1)
		return extendAndUnlock(lock)
	})
}

func TestWatchLosesNoUpdate(t *testing.T) {
	client, ctx := connect(t), t.Context()
	add := func(tx *redis.Tx) error {
		count, err := tx.HGet(ctx, "counts", "n").Int()
		if err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
		_, err = tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
			return pipe.HSet(ctx, "counts", "n", count+1).Err()
		})
		return err
	}
	race(t, func() error {
		for {
			if err := client.Watch(ctx, add, "counts"); !errors.Is(err, redis.TxFailedErr) {
				return err
			}
		}
	})
	if counts, err := client.HGetAll(ctx, "counts").Result(); counts["n"] != strconv.Itoa(workers*rounds) {
		t.Fatal(counts, err)
	}
}

func TestEachElementIsPoppedOnce(t *testing.T) {
	client, ctx := connect(t), t.Context()
	var group sync.WaitGroup
	defer group.Wait()
	var next atomic.Int32
	group.Go(func() {
		race(t, func() error { return client.LPush(ctx, "queue", next.Add(1)).Err() })
	})
	var seen sync.Map
	race(t, func() error {
		popped, err := client.BRPop(ctx, time.Minute, "empty", "queue").Result()
		if err != nil {
			return err
		}
		if _, again := seen.LoadOrStore(popped[1], true); again {
			return fmt.Errorf("%s was popped twice", popped[1])
		}
		return nil
	})
}

func TestMessagesComeInTheOrderOfTheirScripts(t *testing.T) {
	client, ctx := connect(t), t.Context()
	subscriber := client.PSubscribe(ctx, "news:*")
	defer subscriber.Close()
	if _, err := subscriber.Receive(ctx); err != nil {
		t.Fatal(err)
	}
	announce := redis.NewScript("return redis.call('publish', 'news:1', redis.call('incr', KEYS[1]))")
	race(t, func() error { return announce.Run(ctx, client, []string{"edition"}).Err() })
	for edition := 1; edition <= workers*rounds; edition++ {
		message, err := subscriber.ReceiveMessage(ctx)
		if err != nil || message.Payload != strconv.Itoa(edition) {
			t.Fatal(edition, message, err)
		}
	}
}

func TestRedsyncInAFullStore(t *testing.T) {
	lock := mutex(connect(t), "job")
	if err := lock.Lock(); err != nil {
		t.Fatal(err)
	}
	// See ../program.rs.
	fmt.Println("cluster: fill the store")
	if !bufio.NewScanner(os.Stdin).Scan() {
		t.Fatal("no answer")
	}
	if err := extendAndUnlock(lock); err != nil {
		t.Fatal(err)
	}
}
