package nxkv

import (
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"nxkv/internal/pb"
)

// fakeNode answers greetings and watches. Only a follower has the history.
func fakeNode(t *testing.T, role pb.NodeStatus_Role) string {
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		if leaked := metadata.ValueFromIncomingContext(stream.Context(), "authorization"); leaked != nil {
			t.Errorf("a node was sent %q", leaked)
		}
		if method, _ := grpc.MethodFromServerStream(stream); strings.HasSuffix(method, "/Describe") {
			return stream.SendMsg(&pb.NodeStatus{ClusterId: 1, Ready: true, Role: role})
		}
		if role == pb.NodeStatus_FOLLOWER {
			return stream.SendMsg(&pb.WatchResponse{Revision: 7})
		}
		gone := &errdetails.ErrorInfo{Domain: "nxkv", Reason: "HISTORY_GONE"}
		return must(status.New(codes.OutOfRange, "gone").WithDetails(gone)).Err()
	}))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go server.Serve(listener)
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func TestAWatchAsksPastASilentEndpointForHistoryAndSendsNoneOfTheCallersHeaders(t *testing.T) {
	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	endpoints := []string{fakeNode(t, pb.NodeStatus_LEADER), silent.Addr().String(), fakeNode(t, pb.NodeStatus_FOLLOWER)}
	kv := must(New(strings.Join(endpoints, ","), WithTimeout(greetingTimeout-time.Millisecond)))
	defer kv.Close()
	chosen, _ := kv.router.node(t.Context())
	equal(t, chosen.address, endpoints[0])

	ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "for another service")
	equal(t, must(kv.Watch(ctx, "k", FromRevision(1))).ResumeRevision(), 8)
}
