package nxkv

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"nxkv/internal/pb"
)

// A Txn is guards and operations that run in one step. If an operation is refused, none takes effect.
//
//	nxkv.When(nxkv.Equal("order/7", paid)).
//		Then(nxkv.Set("order/7", shipped), nxkv.Incr("shipped", 1)).
//		Otherwise(nxkv.Get("order/7"))
type Txn struct {
	guards          []Guard
	then, otherwise []Op
}

// When starts a transaction. It may have no guards.
func When(guards ...Guard) Txn { return Txn{guards: guards} }

// Then adds operations to run if every guard holds.
func (t Txn) Then(ops ...Op) Txn {
	t.then = slices.Concat(t.then, ops)
	return t
}

// Otherwise adds operations to run if a guard does not hold.
func (t Txn) Otherwise(ops ...Op) Txn {
	t.otherwise = slices.Concat(t.otherwise, ops)
	return t
}

// A TxnResult is what a transaction did.
type TxnResult struct {
	Succeeded bool     // whether every guard held
	Results   []Result // one for each operation that ran
	Revision  uint64   // the store's, afterwards
}

// A Result is what one operation did.
type Result struct {
	Changed   bool    // whether it wrote or deleted anything
	Token     uint64  // the key's new fencing token, after Set, SetNX and GetSet
	Item      *Item   // what Get, GetSet, TTL or a losing SetNX found
	Number    int64   // Incr's sum, or how many keys Del deleted
	Items     []*Item // Scan's page
	NextAfter []byte  // where its next page starts, or nil
}

// A Guard is a condition on one key.
type Guard struct {
	key   string
	value []byte
	fill  func(*pb.Guard)
}

// Present holds if the key is present.
func Present(key string) Guard {
	return Guard{key, nil, func(g *pb.Guard) { g.Condition = &pb.Guard_Exists{Exists: true} }}
}

// Absent holds if the key is absent.
func Absent(key string) Guard {
	return Guard{key, nil, func(g *pb.Guard) { g.Condition = &pb.Guard_Exists{Exists: false} }}
}

// Equal holds if the key holds this value.
func Equal(key string, value []byte) Guard {
	return Guard{key, value, func(g *pb.Guard) { g.Condition = &pb.Guard_Equal{Equal: value} }}
}

// NotEqual holds if the key is absent or holds another value.
func NotEqual(key string, value []byte) Guard {
	return Guard{key, value, func(g *pb.Guard) { g.Condition = &pb.Guard_NotEqual{NotEqual: value} }}
}

// HasRevision holds if the key's last change has this revision. An absent key has 0.
func HasRevision(key string, revision uint64) Guard {
	return Guard{key, nil, func(g *pb.Guard) { g.Condition = &pb.Guard_Revision{Revision: revision} }}
}

// HasToken holds if the key is present and has this fencing token: its holder has not changed.
func HasToken(key string, token uint64) Guard {
	return Guard{key, nil, func(g *pb.Guard) { g.Condition = &pb.Guard_Token{Token: token} }}
}

// Txn runs a transaction.
func (c *Client) Txn(ctx context.Context, txn Txn) (TxnResult, error) {
	result, err := c.transact(ctx, c.timeout, txn)
	return result, err.orNil()
}

func (c *Client) transact(ctx context.Context, timeout time.Duration, txn Txn) (TxnResult, *Error) {
	var err *Error
	var writes bool
	build := func(ops []Op) (built []*pb.Operation) {
		for _, op := range ops {
			if op.build == nil {
				err = invalid("a transaction has an Op that is its zero value")
				continue
			}
			built, writes, err = append(built, op.build(c.db)), writes || op.writes, cmp.Or(err, op.err)
		}
		return built
	}
	request := &pb.TxnRequest{Then: build(txn.then), Otherwise: build(txn.otherwise)}
	for _, guard := range txn.guards {
		if guard.fill == nil {
			return TxnResult{}, invalid("a transaction has a Guard that is its zero value")
		}
		built := &pb.Guard{Key: []byte(guard.key), Db: c.db}
		guard.fill(built)
		request.Guards, err = append(request.Guards, built), cmp.Or(err, checkKey(guard.key), checkValue(guard.value))
	}
	if err = cmp.Or(err, checkBytes("request", proto.Size(request), requestBytesMax)); err != nil {
		return TxnResult{}, err
	}

	var reply pb.TxnResponse
	if writes {
		request.Id = &pb.RequestId{}
		err = c.exactlyOnce(ctx, timeout, "/nxkv.v1.Kv/Txn", request, &reply)
	} else {
		err = c.call(ctx, reads, "/nxkv.v1.Kv/Txn", request, &reply)
	}
	if err != nil {
		return TxnResult{}, err
	}
	done := TxnResult{Succeeded: reply.Succeeded, Revision: reply.Revision}
	for _, result := range reply.Results {
		done.Results = append(done.Results, resultOf(result))
	}
	return done, nil
}

func resultOf(result *pb.OperationResult) (it Result) {
	switch r := result.Response.(type) {
	case *pb.OperationResult_Get:
		it.Item = itemOf(r.Get.Item)
	case *pb.OperationResult_Set:
		it.Changed, it.Token = r.Set.Set, r.Set.Token
	case *pb.OperationResult_SetNx:
		it.Changed, it.Token, it.Item = r.SetNx.Set, r.SetNx.Token, itemOf(r.SetNx.Holder)
	case *pb.OperationResult_GetSet_:
		it.Changed, it.Token, it.Item = true, r.GetSet_.Token, itemOf(r.GetSet_.Previous)
	case *pb.OperationResult_Del:
		it.Changed, it.Number = r.Del.Deleted > 0, int64(r.Del.Deleted)
	case *pb.OperationResult_Expire:
		it.Changed = r.Expire.Changed
	case *pb.OperationResult_Persist:
		it.Changed = r.Persist.Changed
	case *pb.OperationResult_Incr:
		it.Changed, it.Number = true, r.Incr.Value
	case *pb.OperationResult_Ttl:
		if r.Ttl.Exists {
			it.Item = &Item{TTL: ttlOf(r.Ttl.TtlMs), Type: ValueType(r.Ttl.Type)}
		}
	case *pb.OperationResult_Scan:
		it.NextAfter = r.Scan.NextAfter
		for _, item := range r.Scan.Items {
			it.Items = append(it.Items, itemOf(item))
		}
	}
	return it
}
