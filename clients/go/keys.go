package nxkv

import (
	"context"
	"iter"
	"time"

	"nxkv/internal/pb"
)

// A ValueType is what a key holds. Only the Redis port can reach the members of a collection.
type ValueType int32

// The types of values.
const (
	TypeString    = ValueType(pb.ValueType_STRING)
	TypeHash      = ValueType(pb.ValueType_HASH)
	TypeList      = ValueType(pb.ValueType_LIST)
	TypeSet       = ValueType(pb.ValueType_SET)
	TypeSortedSet = ValueType(pb.ValueType_SORTED_SET)
)

func (t ValueType) String() string { return pb.ValueType(t).String() }

// An Item is a key and what it holds.
type Item struct {
	Key      string
	Value    []byte
	TTL      time.Duration // what is left, or [Forever]
	Revision uint64        // of its last change
	Token    uint64        // the fencing token: the revision at which it took this value
	Type     ValueType
}

// A Claim is the result of [Client.SetNX].
type Claim struct {
	Won    bool
	Token  uint64 // the winner's fencing token
	Holder *Item  // what a loser found
}

// Get reads a key. The item is nil if it is absent.
func (c *Client) Get(ctx context.Context, key string) (*Item, error) {
	result, err := c.run(ctx, Get(key))
	return result.Item, err
}

// Set stores a value, and returns the key's fencing token, or 0 if a condition did not hold. Without [WithTTL]
// or [KeepTTL], the key does not expire.
func (c *Client) Set(ctx context.Context, key string, value []byte, options ...SetOption) (uint64, error) {
	result, err := c.run(ctx, Set(key, value, options...))
	return result.Token, err
}

// SetNX stores a value if the key is absent. Of all who race for one key, exactly one wins. The TTL may be [Forever].
func (c *Client) SetNX(ctx context.Context, key string, value []byte, ttl time.Duration) (Claim, error) {
	result, err := c.run(ctx, SetNX(key, value, ttl))
	return Claim{Won: result.Changed, Token: result.Token, Holder: result.Item}, err
}

// GetSet stores a value, clears the TTL, and returns what was there.
func (c *Client) GetSet(ctx context.Context, key string, value []byte) (*Item, error) {
	result, err := c.run(ctx, GetSet(key, value))
	return result.Item, err
}

// Del deletes keys in one step, and returns how many went.
func (c *Client) Del(ctx context.Context, keys ...string) (int64, error) {
	result, err := c.run(ctx, Del(keys...))
	return result.Number, err
}

// DelIfEqual deletes a key if it holds this value, and tells whether it did.
func (c *Client) DelIfEqual(ctx context.Context, key string, value []byte) (bool, error) {
	result, err := c.run(ctx, DelIfEqual(key, value))
	return result.Changed, err
}

// Expire gives a key a new TTL. It is false if the key is absent.
func (c *Client) Expire(ctx context.Context, key string, ttl time.Duration) (bool, error) {
	result, err := c.run(ctx, Expire(key, ttl))
	return result.Changed, err
}

// Persist removes a key's TTL. It is false if the key is absent or had none.
func (c *Client) Persist(ctx context.Context, key string) (bool, error) {
	result, err := c.run(ctx, Persist(key))
	return result.Changed, err
}

// TTL tells how long a key has left and what it holds, in an item that has only those two. It is nil if the key
// is absent.
func (c *Client) TTL(ctx context.Context, key string) (*Item, error) {
	result, err := c.run(ctx, TTL(key))
	return result.Item, err
}

// Incr adds to a decimal integer, keeps its TTL, and returns the sum. An absent key counts as 0.
func (c *Client) Incr(ctx context.Context, key string, by int64) (int64, error) {
	result, err := c.run(ctx, Incr(key, by))
	return result.Number, err
}

// Scan yields the keys with a prefix, in byte order, and ends after an error. Each page of 1,000 is a read of its own.
func (c *Client) Scan(ctx context.Context, prefix string) iter.Seq2[*Item, error] {
	return func(yield func(*Item, error) bool) {
		for after := []byte(nil); ; {
			page, err := c.run(ctx, Scan(prefix, after, 1000))
			if err != nil {
				yield(nil, err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			if after = page.NextAfter; after == nil {
				return
			}
		}
	}
}

func (c *Client) run(ctx context.Context, op Op) (Result, error) {
	done, err := c.Txn(ctx, When().Then(op))
	if err != nil {
		return Result{}, err
	}
	return done.Results[0], nil
}

func itemOf(it *pb.Item) *Item {
	if it == nil {
		return nil
	}
	return &Item{string(it.Key), it.Value, ttlOf(it.TtlMs), it.Revision, it.Token, ValueType(it.Type)}
}

func ttlOf(ms *uint64) time.Duration {
	if ms == nil || *ms > uint64(Forever/time.Millisecond) {
		return Forever
	}
	return time.Duration(*ms) * time.Millisecond
}
