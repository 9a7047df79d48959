package nxkv

import (
	"context"
	"errors"
	"iter"
	"regexp"
	"time"
)

// A Leader is who leads an election. The zero value is nobody.
type Leader struct {
	Name  string // as given to Campaign
	Token uint64 // the fencing token, which rises with each leader
}

var ownerSuffix = regexp.MustCompile(`#[0-9a-f]{16}$`)

func leaderOf(owner []byte, token uint64) Leader {
	return Leader{string(ownerSuffix.ReplaceAll(owner, nil)), token}
}

// Campaign waits to be elected under a name, such as an address. The lead is a lock on the election's key: stop
// leading when its context ends, and unlock it to resign. Candidates lead in the order in which they came.
func (c *Client) Campaign(ctx context.Context, election, name string, ttl time.Duration) (*Lock, error) {
	l, err := c.lock(ctx, election, ttl, name, true)
	return l, err.orNil()
}

// Leader returns who leads now.
func (c *Client) Leader(ctx context.Context, election string) (Leader, error) {
	item, err := c.Get(ctx, election)
	if item == nil {
		return Leader{}, err
	}
	return leaderOf(item.Value, item.Token), nil
}

// Observe yields who leads, now and after each change, and ends after an error. Of changes that arrive together,
// it yields the last.
func (c *Client) Observe(ctx context.Context, election string) iter.Seq2[Leader, error] {
	return func(yield func(Leader, error) bool) {
		var reported *Leader
		report := func(leader Leader) bool {
			isNews := reported == nil || *reported != leader
			reported = &leader
			return !isNews || yield(leader, nil)
		}
		err := ErrHistoryGone
		for errors.Is(err, ErrHistoryGone) {
			err = c.observe(ctx, election, report)
		}
		if err != nil {
			yield(Leader{}, err)
		}
	}
}

func (c *Client) observe(ctx context.Context, election string, report func(Leader) bool) error {
	w, err := c.Watch(ctx, election, InitialState())
	if err != nil {
		return err
	}
	defer w.Close()
	var event Event
	if len(w.State) > 0 {
		event = w.State[0]
	}
	for ; err == nil; event, err = w.Next(ctx) {
		switch {
		case len(w.received) > 0: // a later change has arrived with it
		case event.Type != TypeString:
			return fail(ErrWrongType, "the election's key holds a collection, not a string")
		case !report(leaderOf(event.Value, event.Token)):
			return nil
		}
	}
	return err
}
