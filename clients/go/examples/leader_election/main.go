// Three workers take turns to lead, and only the leader of the moment can write.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"nxkv"
)

func work(kv *nxkv.Client, name string) error {
	lead, err := kv.Campaign(context.Background(), "scheduler", name, 10*time.Second)
	if err != nil {
		return err
	}
	defer lead.Unlock()
	fmt.Println(name, "leads")
	defer fmt.Println(name, "resigns")
	// nxkv itself refuses this once another leads, however long this process was paused.
	tick := nxkv.When(lead.Fence()).Then(nxkv.Incr("scheduler/ticks", 1))
	for range 3 {
		// This context ends if the lead is lost.
		if done, err := kv.Txn(lead.Context(), tick); !done.Succeeded {
			return err
		}
	}
	return nil
}

func main() {
	kv, err := nxkv.New(cmp.Or(os.Getenv("NXKV_ENDPOINTS"), nxkv.LocalEndpoints))
	if err != nil {
		log.Fatal(err)
	}
	defer kv.Close()
	var workers sync.WaitGroup
	for _, name := range []string{"ann", "bob", "cat"} {
		workers.Go(func() {
			if err := work(kv, name); err != nil {
				log.Fatal(err)
			}
		})
	}
	workers.Wait()
}
