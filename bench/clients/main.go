// Usage: go-claims nxkv|redis ADDRESS CALLERS DURATION
//
// Claims new keys, and prints the seconds that each claim took, as JSON.
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"log"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"nxkv"
)

const ttl = 10 * time.Minute

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func claimer(library, address string, callers int) func(key string) bool {
	ctx, value := context.Background(), []byte("v")
	if library == "redis" {
		kv := redis.NewClient(&redis.Options{Addr: address, PoolSize: callers})
		return func(key string) bool { return must(kv.SetNX(ctx, key, value, ttl).Result()) }
	}
	kv := must(nxkv.New(address))
	return func(key string) bool { return must(kv.SetNX(ctx, key, value, ttl)).Won }
}

func main() {
	took := make([][]float64, must(strconv.Atoi(os.Args[3])))
	claim := claimer(os.Args[1], os.Args[2], len(took))
	claim("warm")
	end := time.Now().Add(must(time.ParseDuration(os.Args[4])))
	var callers sync.WaitGroup
	for i := range took {
		callers.Go(func() {
			prefix := rand.Text()
			for start := time.Now(); start.Before(end); start = time.Now() {
				if !claim(prefix + strconv.Itoa(len(took[i]))) {
					log.Fatal("a new key was taken")
				}
				took[i] = append(took[i], time.Since(start).Seconds())
			}
		})
	}
	callers.Wait()
	must(os.Stdout.Write(must(json.Marshal(slices.Concat(took...)))))
}
