package nxkv

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"nxkv/internal/pb"
)

// noCluster is the cluster id of a node that is in none yet.
const noCluster = 0

// A router chooses the node that calls go to.
//
// Every node of a cluster serves every call, so among them the choice affects speed and never safety. All
// endpoints are asked at once what they are, which is why a dead or frozen one costs little.
//
// After a restore the endpoints can lead to two clusters, and each would grant the same lock. So the client takes
// the one of the highest generation, and leaves it only for a higher. Every call names it, and any other refuses.
type router struct {
	client  *Client
	chosen  atomic.Pointer[node]
	cluster atomic.Pointer[pb.NodeStatus] // what one of its nodes said

	mutex     sync.Mutex
	links     map[string]*link
	suspect   string // the node that failed last, which may go on calling itself the leader for a while
	survey    *survey
	seekAt    time.Time
	seekPause time.Duration
}

// A survey is one round of greetings.
type survey struct {
	done chan struct{}
	best *node
	err  *Error
}

// How good a choice a node is, as bits.
const (
	rankLeader = 1 << iota
	rankTrusted
	rankMember
	rankReady
	rankBest = rankReady | rankMember | rankTrusted | rankLeader
)

// node returns the node to use now, or neither a node nor an error if the context ends first.
func (r *router) node(ctx context.Context) (*node, *Error) {
	if chosen := r.chosen.Load(); chosen != nil && chosen.life.Err() == nil {
		return chosen, nil
	}
	r.mutex.Lock()
	survey := r.startSurvey()
	r.mutex.Unlock()
	select {
	case <-survey.done:
		return survey.best, survey.err
	case <-r.client.life.Done():
		return nil, errClosed
	case <-ctx.Done():
		return nil, nil
	}
}

// abandon has the next call choose again, unless that has happened since n was chosen.
func (r *router) abandon(n *node) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.chosen.CompareAndSwap(n, nil) {
		r.suspect, r.seekAt, r.seekPause = n.address, time.Time{}, seekPauseMin
	}
}

// seekLeader moves to the leader in the background, unless that was tried a moment ago.
func (r *router) seekLeader() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if len(r.client.addresses) > 1 && time.Now().After(r.seekAt) {
		r.startSurvey()
	}
}

// check fails if a node is in another cluster. One that is in none refuses calls by itself.
func (r *router) check(n *node) *Error {
	ours, theirs := r.cluster.Load().GetClusterId(), n.status.ClusterId
	if theirs == ours || theirs == noCluster {
		return nil
	}
	return fail(ErrUnavailable, "%s is in cluster %016x, and this client uses cluster %016x, "+
		"which it leaves only for a later restore", n.address, theirs, ours)
}

func (r *router) greet(ctx context.Context, address string) (*node, *Error) {
	var err *Error
	r.mutex.Lock()
	l := r.links[address]
	if l == nil || l.life.Err() != nil {
		l, err = r.client.dial(address)
		r.links[address] = l
	}
	r.mutex.Unlock()
	if err != nil {
		return nil, err
	}
	return l.greet(ctx)
}

// startSurvey needs the mutex.
func (r *router) startSurvey() *survey {
	if r.survey == nil {
		s, suspect := &survey{done: make(chan struct{})}, r.suspect
		r.survey = s
		r.client.spawn(func() {
			s.best, s.err = r.choose(suspect)
			r.finish(s)
		})
	}
	return r.survey
}

func (r *router) finish(s *survey) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if s.best != nil {
		found, chosen := rank(s.best, "") == rankBest, r.chosen.Load()
		if found || chosen == nil || chosen.life.Err() != nil || r.check(chosen) != nil {
			r.chosen.Store(s.best)
		}
		r.suspect, r.seekPause = "", min(r.seekPause*2, seekPauseMax)
		if found {
			r.seekPause = seekPauseMin
		}
	}
	r.survey, r.seekAt = nil, time.Now().Add(r.seekPause)
	close(s.done)
}

// choose greets every endpoint, and returns the best node of the client's cluster that answers in good time.
func (r *router) choose(suspect string) (*node, *Error) {
	type answer struct {
		node *node
		err  *Error
	}
	pending := len(r.client.addresses)
	answers := make(chan answer, pending)
	for _, address := range r.client.addresses {
		ask := func() {
			n, err := r.greet(r.client.life, address)
			answers <- answer{n, err}
		}
		if !r.client.spawn(ask) {
			return nil, errClosed
		}
	}

	var nodes []*node
	var failures []*Error
	more := func(timeout <-chan time.Time) bool {
		if pending == 0 {
			return false
		}
		select {
		case <-timeout:
			return false
		case it := <-answers:
			if pending--; it.err != nil {
				failures = append(failures, it.err)
			} else {
				nodes = append(nodes, it.node)
			}
			return true
		}
	}

	if r.cluster.Load() == nil {
		// The first to answer may be of a cluster that a slower one's has replaced.
		for len(nodes) == 0 && more(nil) {
		}
		for grace := time.After(firstChoiceGrace); more(grace); {
		}
	}
	for {
		if err := r.learn(nodes); err != nil {
			return nil, err
		}
		nodes = slices.DeleteFunc(nodes, func(n *node) bool {
			err := r.check(n)
			if err != nil {
				// It may be holding a lock's waiter, whom the new cluster could serve.
				n.hangUp()
				failures = append(failures, err)
			}
			return err != nil
		})
		if len(nodes) == 0 {
			if !more(nil) {
				return nil, unreachable(failures)
			}
			continue
		}
		best := slices.MaxFunc(nodes, func(a, b *node) int { return rank(a, suspect) - rank(b, suspect) })
		grace := unreadyGrace
		if best.status.Ready && best.address != suspect {
			grace = readyGrace
		}
		if rank(best, suspect) == rankBest || !more(time.After(grace)) {
			return best, nil
		}
	}
}

func rank(n *node, suspect string) int {
	bit := func(holds bool, bit int) int {
		if holds {
			return bit
		}
		return 0
	}
	return bit(n.status.Ready, rankReady) | bit(n.status.Role != pb.NodeStatus_WAITING, rankMember) |
		bit(n.address != suspect, rankTrusted) | bit(n.status.Role == pb.NodeStatus_LEADER, rankLeader)
}

// learn moves the client to the cluster of the highest generation. It fails if the client has none yet, and
// cannot tell which of two is meant.
func (r *router) learn(nodes []*node) *Error {
	var newest, rival *node
	for _, n := range nodes {
		switch {
		case n.status.ClusterId == noCluster:
		case newest == nil || n.status.Generation > newest.status.Generation:
			newest, rival = n, nil
		case n.status.Generation == newest.status.Generation && n.status.ClusterId != newest.status.ClusterId:
			rival = n
		}
	}
	ours := r.cluster.Load()
	if ours == nil && rival != nil {
		return fail(ErrRefused, "the endpoints lead to two clusters, and neither is a later restore: "+
			"%s is in cluster %016x, and %s in cluster %016x; list only one's nodes",
			newest.address, newest.status.ClusterId, rival.address, rival.status.ClusterId)
	}
	if newest != nil && (ours == nil || newest.status.Generation > ours.Generation) {
		r.cluster.Store(newest.status)
	}
	return nil
}

// unreachable prefers a refusal, such as of the token, which says more than any number of nodes that are down.
func unreachable(failures []*Error) *Error {
	var messages []string
	for _, failure := range failures {
		if failure.Cause != ErrUnavailable {
			return failure
		}
		messages = append(messages, failure.Message)
	}
	slices.Sort(messages)
	return fail(ErrUnavailable, "%s", strings.Join(messages, "; "))
}
