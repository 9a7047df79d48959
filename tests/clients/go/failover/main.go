// Command failover is go-redis in Sentinel mode. See ../../failover/app.rs.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

func main() {
	ctx := context.Background()
	options := redis.FailoverOptions{MasterName: "mymaster", SentinelAddrs: os.Args[2:]}
	if os.Args[1] != "go-redis-defaults" {
		options.ReadTimeout, options.MaxRetries, options.DialerRetries = time.Second, -1, 1
	}
	client := redis.NewFailoverClient(&options)
	if err := client.Ping(ctx).Err(); err != nil {
		log.Fatal(err)
	}
	fmt.Println("ready")

	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		answer, err := perform(ctx, client, strings.Fields(input.Text()))
		if err != nil {
			log.Print(err)
			answer = fmt.Sprintf("error %T", err)
		}
		fmt.Println(answer)
	}
}

func perform(ctx context.Context, client *redis.Client, words []string) (any, error) {
	if words[0] == "incr" {
		return client.Incr(ctx, words[1]).Result()
	}
	won, err := client.SetNX(ctx, words[1], words[2], time.Hour).Result()
	if won {
		return "won", err
	}
	return "lost", err
}
