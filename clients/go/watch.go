package nxkv

import (
	"context"

	"google.golang.org/grpc"

	"nxkv/internal/pb"
)

// An EventKind is what happened to a key.
type EventKind int32

// The kinds of events. A flush deletes every key of the database.
const (
	EventPut    = EventKind(pb.Event_PUT)
	EventDelete = EventKind(pb.Event_DELETE)
	EventExpire = EventKind(pb.Event_EXPIRE)
	EventFlush  = EventKind(pb.Event_FLUSH)
)

func (k EventKind) String() string { return pb.Event_Kind(k).String() }

// An Event is one change. Only a put has a value, a token and a type.
type Event struct {
	Kind     EventKind
	Key      string
	Value    []byte
	Revision uint64
	Token    uint64
	Type     ValueType
}

// A WatchOption is a setting for [Client.Watch].
type WatchOption func(*Watcher)

// Prefix watches every key that starts with the one given.
func Prefix() WatchOption { return func(w *Watcher) { w.request.Prefix = true } }

// FromRevision starts at this revision. The first is 1, and 0 means now.
func FromRevision(revision uint64) WatchOption {
	return func(w *Watcher) { w.request.FromRevision = revision }
}

// InitialState puts the present keys in the watcher's State.
func InitialState() WatchOption { return func(w *Watcher) { w.request.InitialState = true } }

// A Watcher gives the changes to a key or prefix, in revision order, with none missed or repeated. It is for one
// goroutine at a time, though any may close it.
//
// Each response says up to which revision all events have been sent, so a broken stream is opened again, on any
// node, from the revision after. The initial state has no such marks, and is gathered whole.
type Watcher struct {
	// State has the keys that were present at the start, in key order, if InitialState was given.
	State []Event

	client    *Client
	request   *pb.WatchRequest // once it has started, FromRevision is the first that has not been received
	clusterID uint64
	feed      *feed
	received  []Event
	life      context.Context
	end       context.CancelFunc
}

// A feed is a stream from one node.
type feed struct {
	node   *node
	stream grpc.ClientStream
	cancel context.CancelFunc
}

// Watch starts a watch, which lasts until it is closed. No change made after it returns is missed.
func (c *Client) Watch(ctx context.Context, key string, options ...WatchOption) (*Watcher, error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	w := &Watcher{client: c, request: &pb.WatchRequest{Key: []byte(key), Db: c.db}}
	for _, option := range options {
		option(w)
	}
	w.life, w.end = context.WithCancel(c.life)
	if err := w.open(ctx); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Next waits for the next event, for as long as the context lasts.
//
// It fails with [ErrHistoryGone] rather than skip an event, and with [ErrUnavailable] if no node has served it
// for the client's timeout. After that, or the end of a context, calling it again goes on from the same place.
// That opens a new stream, so a context must last longer than a round trip.
func (w *Watcher) Next(ctx context.Context) (Event, error) {
	for {
		switch {
		case w.life.Err() != nil:
			return Event{}, fail(ErrClosed, "the watch or its client is closed")
		case len(w.received) > 0:
			event := w.received[0]
			w.received = w.received[1:]
			return event, nil
		case ctx.Err() != nil:
			return Event{}, fail(ctx.Err(), "%v", ctx.Err())
		case w.feed == nil:
			if err := w.open(ctx); err != nil && w.life.Err() == nil {
				return Event{}, err
			}
		default:
			response, err := w.read(ctx, w.feed)
			if err == nil {
				w.receive(response)
				continue
			}
			if err.Cause == ErrUnavailable && ctx.Err() == nil && w.life.Err() == nil {
				w.client.router.abandon(w.feed.node)
			}
			w.feed.cancel()
			w.feed = nil
		}
	}
}

// ResumeRevision returns the revision from which another watch would go on where this one is.
func (w *Watcher) ResumeRevision() uint64 {
	if len(w.received) > 0 {
		return w.received[0].Revision
	}
	return w.request.FromRevision
}

// Close ends the watch. Next then fails with [ErrClosed].
func (w *Watcher) Close() { w.end() }

func (w *Watcher) open(caller context.Context) *Error {
	c := w.client
	gone := c.retry(caller, reads, c.timeout, func(ctx context.Context, n *node) *Error { return w.openOn(caller, ctx, n) })
	if gone == nil || gone.Cause != ErrHistoryGone {
		return gone
	}
	// Each node has a history of its own, which a restart or a snapshot cuts short. Each also gets its own time,
	// or a silent one would use up that of the rest.
	for _, address := range c.addresses {
		ctx, cancel := context.WithTimeout(caller, greetingTimeout+attemptTimeout)
		n, err := c.router.greet(ctx, address)
		if err == nil {
			err = w.openOn(caller, ctx, n)
		}
		cancel()
		if err == nil {
			return nil
		}
	}
	if w.life.Err() != nil {
		return errClosed
	}
	if err := caller.Err(); err != nil {
		return fail(err, "%v", err)
	}
	return gone
}

// openOn needs a first response within the attempt. A large state may take longer, so only the caller or silence
// ends that.
func (w *Watcher) openOn(caller, attempt context.Context, n *node) (err *Error) {
	if w.life.Err() != nil {
		return errClosed
	}
	if id := n.status.ClusterId; w.clusterID != noCluster && id != noCluster && id != w.clusterID {
		return fail(ErrHistoryGone, "the cluster was replaced by a restored one, which has another history")
	}
	ctx, cancel := context.WithCancel(n.outgoing(w.life))
	defer func() {
		if err != nil {
			cancel()
		}
	}()
	stop := context.AfterFunc(attempt, cancel)
	stream, failure := n.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/nxkv.v1.Watch/Watch")
	stop()
	if failure != nil {
		return fromStatus(n.address, failure)
	}
	stream.SendMsg(w.request) // a failure shows when the stream is read

	f := &feed{n, stream, cancel}
	var state []Event
	response, err := w.read(attempt, f)
	for ; err == nil && response.Initial; response, err = w.read(caller, f) {
		state = appendEvents(state, response)
	}
	if err != nil {
		return err
	}
	if w.request.InitialState {
		w.State, w.request.InitialState = state, false
	}
	w.feed, w.clusterID = f, n.status.ClusterId
	w.receive(response)
	return nil
}

func (w *Watcher) read(ctx context.Context, f *feed) (*pb.WatchResponse, *Error) {
	ctx, cancel := context.WithTimeout(ctx, watchSilenceMax)
	defer cancel()
	defer context.AfterFunc(ctx, f.cancel)()
	f.node.calls.Add(1)
	defer f.node.calls.Add(-1)

	response := &pb.WatchResponse{}
	switch err := f.stream.RecvMsg(response); {
	case err == nil:
		f.node.answered.Store(true)
		return response, w.client.router.check(f.node)
	case ctx.Err() != nil:
		return nil, silent(f.node.address)
	default:
		return nil, fromStatus(f.node.address, err)
	}
}

func (w *Watcher) receive(response *pb.WatchResponse) {
	w.received = appendEvents(w.received, response)
	last := response.Revision
	if count := len(response.Events); count > 0 {
		last = max(last, response.Events[count-1].Revision)
	}
	w.request.FromRevision = max(w.request.FromRevision, last+1)
}

func appendEvents(events []Event, response *pb.WatchResponse) []Event {
	for _, it := range response.Events {
		events = append(events, Event{EventKind(it.Kind), string(it.Key), it.Value, it.Revision, it.Token, ValueType(it.Type)})
	}
	return events
}
