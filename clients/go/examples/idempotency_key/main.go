// A payment request arrives twice, and the card is charged once.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"nxkv"
)

func charge(context.Context) ([]byte, error) {
	fmt.Println("charging the card")
	return []byte("receipt 1"), nil
}

func main() {
	kv, err := nxkv.New(cmp.Or(os.Getenv("NXKV_ENDPOINTS"), nxkv.LocalEndpoints))
	if err != nil {
		log.Fatal(err)
	}
	defer kv.Close()
	key := "payment/" + rand.Text()
	for range 2 {
		receipt, err := kv.Once(context.Background(), key, 30*time.Second, 24*time.Hour, charge)
		switch {
		case errors.Is(err, nxkv.ErrUnderWay):
			fmt.Println("ask again later")
		case err != nil:
			log.Fatal(err)
		default:
			fmt.Printf("got %s\n", receipt)
		}
	}
}
