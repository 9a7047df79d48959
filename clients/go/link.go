package nxkv

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"nxkv/internal/pb"
)

// A link is the way to one endpoint.
type link struct {
	address string
	headers func() []string
	conn    *grpc.ClientConn
	life    context.Context
	hangUp  context.CancelFunc // also ends the calls that are under way

	calls    atomic.Int64 // under way
	answered atomic.Bool  // since monitor last looked
}

// A node is an endpoint as it described itself.
type node struct {
	*link
	status  *pb.NodeStatus
	cluster string // its id, as a header has it
}

func (c *Client) dial(address string) (*link, *Error) {
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(c.credentials),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithNoProxy())
	if err != nil {
		return nil, invalid("%s: %v", address, err)
	}
	l := &link{address: address, headers: c.headers, conn: conn}
	l.life, l.hangUp = context.WithCancel(c.life)
	if !c.spawn(l.monitor) {
		conn.Close()
		return nil, errClosed
	}
	return l, nil
}

// monitor hangs up on a node that has calls under way and answers nothing. gRPC's own pings are at least 10 s
// apart, by when a lock's waiter has lost its place.
func (l *link) monitor() {
	defer l.conn.Close()
	defer l.hangUp()
	for waited := false; sleep(l.life, pingInterval); {
		waiting := !l.answered.Swap(false) && l.calls.Load() > 0
		// It asks only once two looks in a row have found calls waiting.
		if !waited || !waiting {
			waited = waiting
			continue
		}
		if _, err := l.describe(l.life, pingTimeout); err != nil && err.Cause == ErrUnavailable && !l.answered.Load() {
			return
		}
		waited = false
	}
}

func (l *link) describe(ctx context.Context, timeout time.Duration) (*pb.NodeStatus, *Error) {
	ctx, cancel := context.WithTimeout(l.outgoing(ctx), timeout)
	defer cancel()
	status := &pb.NodeStatus{}
	return status, fromStatus(l.address, l.conn.Invoke(ctx, "/nxkv.v1.Cluster/Describe", &pb.DescribeRequest{}, status))
}

// greet asks a node what it is. A frozen node accepts connections, so only an answer shows that it is alive.
func (l *link) greet(ctx context.Context) (*node, *Error) {
	status, err := l.describe(ctx, greetingTimeout)
	if err == nil {
		return &node{l, status, fmt.Sprintf("%016x", status.ClusterId)}, nil
	}
	if err.Cause == ErrUnavailable && ctx.Err() == nil {
		// The next greeting connects at once, rather than wait out gRPC's back-off.
		l.hangUp()
		says := func(sign string) bool { return strings.Contains(err.Message, sign) }
		if !slices.ContainsFunc([]string{"dial tcp", "certificate", "in time"}, says) {
			err.Message += "; is that a node's gRPC port, and do both sides use TLS or neither?"
		}
	}
	return nil, err.with(ErrNotApplied)
}

// outgoing gives a call the client's headers and these, in place of any that the caller has for other services.
func (l *link) outgoing(ctx context.Context, more ...string) context.Context {
	return metadata.NewOutgoingContext(ctx, metadata.Pairs(append(l.headers(), more...)...))
}

// outgoing also names the node's cluster.
func (n *node) outgoing(ctx context.Context) context.Context {
	return n.link.outgoing(ctx, "nxkv-cluster", n.cluster)
}

// call makes one attempt, and tells whether a follower answered it.
func (n *node) call(ctx context.Context, method string, request, reply proto.Message) (bool, *Error) {
	n.calls.Add(1)
	defer n.calls.Add(-1)
	var header metadata.MD
	if err := n.conn.Invoke(n.outgoing(ctx), method, request, reply, grpc.Header(&header)); err != nil {
		if n.life.Err() != nil {
			return false, silent(n.address).with(ErrOutcomeUnknown)
		}
		return false, fromStatus(n.address, err)
	}
	n.answered.Store(true)
	return header["nxkv-follower"] != nil, nil
}

// sleep is false if the context ends first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
