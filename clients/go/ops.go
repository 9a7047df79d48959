package nxkv

import (
	"cmp"
	"time"

	"nxkv/internal/pb"
)

// An Op is one step of a transaction, with the meaning of the [Client] method of its name.
type Op struct {
	writes bool
	err    *Error
	build  func(db uint32) *pb.Operation
}

// Get reads a key.
func Get(key string) Op {
	return Op{false, checkKey(key), func(db uint32) *pb.Operation {
		return &pb.Operation{Request: &pb.Operation_Get{Get: &pb.GetRequest{Key: []byte(key), Db: db}}}
	}}
}

// Set stores a value. Of two conditions, or two expiries, the later counts.
func Set(key string, value []byte, options ...SetOption) Op {
	err := cmp.Or(checkKey(key), checkValue(value))
	for _, option := range options {
		err = cmp.Or(err, option.err)
	}
	return Op{true, err, func(db uint32) *pb.Operation {
		set := &pb.SetRequest{Key: []byte(key), Value: value, Db: db}
		for _, option := range options {
			if option.fill != nil {
				option.fill(set)
			}
		}
		return &pb.Operation{Request: &pb.Operation_Set{Set: set}}
	}}
}

// A SetOption is an expiry or a condition for [Set]. The zero value changes nothing.
type SetOption struct {
	err  *Error
	fill func(*pb.SetRequest)
}

// WithTTL has the key expire, unless the TTL is [Forever].
func WithTTL(ttl time.Duration) SetOption {
	if ttl == Forever {
		return SetOption{nil, func(r *pb.SetRequest) { r.Expiry = nil }}
	}
	return SetOption{checkTTL(ttl), func(r *pb.SetRequest) { r.Expiry = &pb.SetRequest_TtlMs{TtlMs: millis(ttl)} }}
}

// KeepTTL keeps the TTL that the key has.
func KeepTTL() SetOption {
	return SetOption{nil, func(r *pb.SetRequest) { r.Expiry = &pb.SetRequest_KeepTtl{KeepTtl: true} }}
}

// IfAbsent stores the value only if the key is absent.
func IfAbsent() SetOption {
	return SetOption{nil, func(r *pb.SetRequest) { r.Condition = &pb.SetRequest_IfAbsent{IfAbsent: true} }}
}

// IfPresent stores the value only if the key is present.
func IfPresent() SetOption {
	return SetOption{nil, func(r *pb.SetRequest) { r.Condition = &pb.SetRequest_IfPresent{IfPresent: true} }}
}

// IfEqual stores the value only if the key holds this one.
func IfEqual(old []byte) SetOption {
	return SetOption{checkValue(old), func(r *pb.SetRequest) { r.Condition = &pb.SetRequest_IfEqual{IfEqual: old} }}
}

// IfNotEqual stores the value only if the key is absent or holds another than this one.
func IfNotEqual(old []byte) SetOption {
	fill := func(r *pb.SetRequest) { r.Condition = &pb.SetRequest_IfNotEqual{IfNotEqual: old} }
	return SetOption{checkValue(old), fill}
}

// SetNX stores a value if the key is absent. The TTL may be [Forever].
func SetNX(key string, value []byte, ttl time.Duration) Op {
	return Op{true, cmp.Or(checkKey(key), checkValue(value), WithTTL(ttl).err), func(db uint32) *pb.Operation {
		set := &pb.SetNxRequest{Key: []byte(key), Value: value, Db: db}
		if ttl != Forever {
			set.TtlMs = new(millis(ttl))
		}
		return &pb.Operation{Request: &pb.Operation_SetNx{SetNx: set}}
	}}
}

// GetSet stores a value, clears the TTL, and returns what was there.
func GetSet(key string, value []byte) Op {
	return Op{true, cmp.Or(checkKey(key), checkValue(value)), func(db uint32) *pb.Operation {
		set := &pb.GetSetRequest{Key: []byte(key), Value: value, Db: db}
		return &pb.Operation{Request: &pb.Operation_GetSet_{GetSet_: set}}
	}}
}

// Del deletes keys.
func Del(keys ...string) Op { return del(keys, nil) }

// DelIfEqual deletes a key if it holds this value.
func DelIfEqual(key string, value []byte) Op {
	// To the protocol, nil would mean whatever the key holds.
	return del([]string{key}, append([]byte{}, value...))
}

func del(keys []string, ifEqual []byte) Op {
	err := checkValue(ifEqual)
	if len(keys) == 0 {
		err = invalid("a delete needs at least one key")
	}
	var raw [][]byte
	for _, key := range keys {
		raw, err = append(raw, []byte(key)), cmp.Or(err, checkKey(key))
	}
	return Op{true, err, func(db uint32) *pb.Operation {
		return &pb.Operation{Request: &pb.Operation_Del{Del: &pb.DelRequest{Keys: raw, IfEqual: ifEqual, Db: db}}}
	}}
}

// Expire gives a key a new TTL.
func Expire(key string, ttl time.Duration) Op {
	return Op{true, cmp.Or(checkKey(key), checkTTL(ttl)), func(db uint32) *pb.Operation {
		expire := &pb.ExpireRequest{Key: []byte(key), TtlMs: millis(ttl), Db: db}
		return &pb.Operation{Request: &pb.Operation_Expire{Expire: expire}}
	}}
}

// Persist removes a key's TTL.
func Persist(key string) Op {
	return Op{true, checkKey(key), func(db uint32) *pb.Operation {
		return &pb.Operation{Request: &pb.Operation_Persist{Persist: &pb.PersistRequest{Key: []byte(key), Db: db}}}
	}}
}

// TTL tells how long a key has left, and what it holds.
func TTL(key string) Op {
	return Op{false, checkKey(key), func(db uint32) *pb.Operation {
		return &pb.Operation{Request: &pb.Operation_Ttl{Ttl: &pb.TtlRequest{Key: []byte(key), Db: db}}}
	}}
}

// Incr adds to a decimal integer.
func Incr(key string, by int64) Op {
	return Op{true, checkKey(key), func(db uint32) *pb.Operation {
		return &pb.Operation{Request: &pb.Operation_Incr{Incr: &pb.IncrRequest{Key: []byte(key), By: &by, Db: db}}}
	}}
}

// Scan reads one page of up to 10,000 keys with a prefix, which may be shorter than the limit, even empty.
// After is nil for the first page, and then the last one's NextAfter.
func Scan(prefix string, after []byte, limit uint32) Op {
	return Op{false, checkKey(prefix), func(db uint32) *pb.Operation {
		scan := &pb.ScanRequest{Prefix: []byte(prefix), After: after, Limit: limit, Db: db}
		return &pb.Operation{Request: &pb.Operation_Scan{Scan: scan}}
	}}
}
