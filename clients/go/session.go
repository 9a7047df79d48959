package nxkv

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"nxkv/internal/pb"
)

// A session gives out request ids, which make it safe to send a write again.
//
// The cluster keeps a write's reply until doneBelow passes its sequence. That is the lowest sequence still in
// use, so a call that is given up holds nothing back.
type session struct {
	id, clusterID uint64

	mutex           sync.Mutex
	last, doneBelow uint64
	inUse           map[uint64]bool
}

func (s *session) begin(id *pb.RequestId) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.last++
	s.inUse[s.last] = true
	for !s.inUse[s.doneBelow] {
		s.doneBelow++
	}
	id.Session, id.Sequence, id.DoneBelow = s.id, s.last, s.doneBelow
}

func (s *session) end(id *pb.RequestId) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	delete(s.inUse, id.Sequence)
}

type write interface {
	proto.Message
	GetId() *pb.RequestId
}

// exactlyOnce fills in the request's id, which must not be nil, and sends it until it is answered.
func (c *Client) exactlyOnce(
	ctx context.Context, timeout time.Duration, method string, request write, reply proto.Message,
) *Error {
	var s *session
	defer func() {
		if s != nil {
			s.end(request.GetId())
		}
	}()
	return c.retry(ctx, identified, timeout, func(ctx context.Context, n *node) (err *Error) {
		if s == nil {
			if s, err = c.openSession(ctx, n); err != nil {
				return err.with(ErrNotApplied)
			}
			s.begin(request.GetId())
		}
		if n.status.ClusterId == s.clusterID || n.status.ClusterId == noCluster {
			err = c.send(ctx, n, method, request, reply)
		} else {
			// A restore keeps no session, so the new cluster could not tell whether this write has run.
			err = fail(ErrSessionExpired, "the client's cluster was replaced by a restored one during the write")
		}
		if err != nil && err.Cause == ErrSessionExpired {
			c.session.CompareAndSwap(s, nil)
			s = nil
			return err.with(ErrNotApplied) // this attempt, that is
		}
		return err
	})
}

// openSession returns the client's session. Callers take turns, so that a crowd of first writes opens one.
func (c *Client) openSession(ctx context.Context, n *node) (*session, *Error) {
	if s := c.session.Load(); s != nil {
		return s, nil
	}
	select {
	case c.opening <- struct{}{}:
		defer func() { <-c.opening }()
	case <-ctx.Done():
		return nil, silent(n.address)
	}
	if s := c.session.Load(); s != nil {
		return s, nil
	}
	var reply pb.OpenSessionResponse
	if err := c.send(ctx, n, "/nxkv.v1.Kv/OpenSession", &pb.OpenSessionRequest{}, &reply); err != nil {
		return nil, err
	}
	s := &session{id: reply.Session, clusterID: n.status.ClusterId, inUse: map[uint64]bool{}}
	c.session.Store(s)
	return s, nil
}
