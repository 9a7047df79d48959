// Two players grab for one gold bucket, and exactly one gets it.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"nxkv"
)

func main() {
	ctx := context.Background()
	kv := must(nxkv.New(cmp.Or(os.Getenv("NXKV_ENDPOINTS"), nxkv.LocalEndpoints)))
	defer kv.Close()
	grab := func(player string, ttl time.Duration) {
		won := 0
		if must(kv.SetNX(ctx, "goldbucket", []byte(player), ttl)).Won {
			won = 1
		}
		fmt.Println("SETNX goldbucket", player, "->", won)
	}

	grab("100", nxkv.Forever)
	grab("200", nxkv.Forever)
	if item := must(kv.Get(ctx, "goldbucket")); item != nil {
		fmt.Printf("GET goldbucket -> %s\n", item.Value)
	}

	// Deleting the key frees the bucket.
	fmt.Println("DEL goldbucket ->", must(kv.Del(ctx, "goldbucket")))
	changes := must(kv.Watch(ctx, "goldbucket"))
	defer changes.Close()
	grab("200", 500*time.Millisecond)

	// So does its TTL.
	for must(changes.Next(ctx)).Kind != nxkv.EventExpire {
	}
	fmt.Println("goldbucket expired")
	grab("100", nxkv.Forever)
	fmt.Println("DEL goldbucket ->", must(kv.Del(ctx, "goldbucket")))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
