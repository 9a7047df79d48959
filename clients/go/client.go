// Package nxkv is the client for nxkv, a replicated store for locks, idempotency keys and leader election.
//
//	kv, err := nxkv.New("a:7401,b:7401,c:7401")
//	...
//	defer kv.Close()
//	claim, err := kv.SetNX(ctx, "pay/7", []byte("ann"), time.Minute)
//
// A [Client] finds the leader, moves on when a node dies, and retries each write under one request id, so that
// the write takes effect once and the winner of a race is never told that it lost. When it does give up, the
// error is either [ErrNotApplied] or [ErrOutcomeUnknown].
//
// A call ends with its context or after the client's timeout, whichever comes first. Only the waits for a lock
// and for an event, and the record of [Client.Once], outlast the timeout.
package nxkv

// The layers, from the top:
//
//	once.go, election.go       recipes
//	lock.go, watch.go          what lasts longer than a call
//	keys.go, ops.go, txn.go    the key commands, each of which is a transaction
//	session.go, retry.go       retries under one request id
//	router.go, link.go         which cluster and which of its nodes, and the connection to each

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// LocalEndpoints are the gRPC addresses of the local cluster. The first is also that of a lone `nxkv serve`.
const LocalEndpoints = "127.0.0.1:7401,127.0.0.1:7402,127.0.0.1:7403"

// A Client is a client of one cluster. Make one, and share it among goroutines.
type Client struct {
	addresses   []string
	credentials credentials.TransportCredentials
	headers     func() []string // a function, so that fmt cannot reach the token
	db          uint32
	timeout     time.Duration

	router  router
	session atomic.Pointer[session]
	opening chan struct{} // full while a session is being opened

	life     context.Context // ends with Close
	end      context.CancelCauseFunc
	spawning sync.Mutex
	workers  sync.WaitGroup
}

// An Option is a setting for [New].
type Option func(*Client) error

// WithToken sends an access token with every call. White space around it is dropped.
func WithToken(token string) Option {
	token = strings.TrimSpace(token)
	return func(c *Client) error {
		if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
			return invalid("a token must be one line of printable ASCII")
		}
		c.headers = func() []string { return []string{"authorization", "Bearer " + token} }
		return nil
	}
}

// WithTLSCA uses TLS, and trusts only the certificate authorities in this PEM text.
func WithTLSCA(pem []byte) Option {
	return func(c *Client) error {
		authorities := x509.NewCertPool()
		if !authorities.AppendCertsFromPEM(pem) {
			return invalid("the TLS CA holds no PEM certificate")
		}
		c.credentials = credentials.NewTLS(&tls.Config{RootCAs: authorities})
		return nil
	}
}

// WithDB uses this database, 0 (the default) to 15.
func WithDB(db int) Option {
	return func(c *Client) error {
		if db < 0 || db >= databases {
			return invalid("there is no database %d: they are 0 to 15", db)
		}
		c.db = uint32(db)
		return nil
	}
}

// WithTimeout sets how long a call may take, retries included. The default is 5 seconds.
func WithTimeout(timeout time.Duration) Option {
	return func(c *Client) error {
		if timeout <= 0 {
			return invalid("the timeout must be more than 0")
		}
		c.timeout = min(timeout, durationMax)
		return nil
	}
}

// New checks the settings, and returns a client that connects on first use. The endpoints are
// "HOST:PORT,HOST:PORT,...": the gRPC addresses of some or all nodes. The client talks to no others.
func New(endpoints string, options ...Option) (*Client, error) {
	c := &Client{credentials: insecure.NewCredentials(), timeout: 5 * time.Second, opening: make(chan struct{}, 1)}
	c.headers = func() []string { return nil }
	for address := range strings.SplitSeq(endpoints, ",") {
		if address = strings.TrimSpace(address); address == "" || slices.Contains(c.addresses, address) {
			continue
		}
		if !isAddress(address) {
			// A URL may hold a password.
			return nil, invalid("the endpoint %q is not HOST:PORT", address[strings.LastIndex(address, "@")+1:])
		}
		c.addresses = append(c.addresses, address)
	}
	if len(c.addresses) == 0 {
		return nil, invalid("no endpoint was given")
	}
	for _, option := range options {
		if err := option(c); err != nil {
			return nil, err
		}
	}
	c.router = router{client: c, links: map[string]*link{}, seekPause: seekPauseMin}
	c.life, c.end = context.WithCancelCause(context.Background())
	return c, nil
}

// String names the endpoints and the database.
func (c *Client) String() string {
	return fmt.Sprintf("nxkv.Client(%s, db %d)", strings.Join(c.addresses, ","), c.db)
}

var hostPattern = regexp.MustCompile(`^[\w.:-]+$`)

func isAddress(address string) bool {
	host, port, err := net.SplitHostPort(address)
	number, badPort := strconv.ParseUint(port, 10, 16)
	return err == nil && badPort == nil && number != 0 && hostPattern.MatchString(host)
}

// Close ends every call, watch and goroutine. A lock that is still held is lost, and frees itself at its TTL.
// The error is always nil.
func (c *Client) Close() error {
	c.spawning.Lock()
	c.end(errClosed)
	c.spawning.Unlock()
	c.workers.Wait()
	return nil
}

// spawn runs work in the background, unless the client is closed. The work must end with c.life.
func (c *Client) spawn(work func()) bool {
	c.spawning.Lock()
	defer c.spawning.Unlock()
	if c.life.Err() != nil {
		return false
	}
	c.workers.Go(work)
	return true
}
