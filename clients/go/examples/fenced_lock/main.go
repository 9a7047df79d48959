// A job's write is refused if its lock has passed to another, however long this process was paused.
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

func report(ctx context.Context, kv *nxkv.Client) error {
	lock, err := kv.Lock(ctx, "report/lock", 10*time.Second)
	if err != nil {
		return err
	}
	defer lock.Unlock()
	done, err := kv.Txn(ctx, nxkv.When(lock.Fence()).Then(nxkv.Set("report/body", []byte("all is well"))))
	if done.Succeeded {
		fmt.Println("written")
	} else if err == nil {
		fmt.Println("refused")
	}
	return err
}

func main() {
	kv, err := nxkv.New(cmp.Or(os.Getenv("NXKV_ENDPOINTS"), nxkv.LocalEndpoints))
	if err != nil {
		log.Fatal(err)
	}
	defer kv.Close()
	if err := report(context.Background(), kv); err != nil {
		log.Fatal(err)
	}
}
