package connect

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/store"
)

var errNoHello = errors.New("it answers PING but closes the connection at HELLO, as twemproxy does; " +
	"Seawall can't work through such a proxy, which also lacks SCAN and publish/subscribe")

// explain adds the cause to an error of the first contact, where go-redis's text hides it.
func (r *Redis) explain(ctx context.Context, err error) error {
	_, answered := errors.AsType[redis.Error](err)
	switch {
	case answered:
		return fmt.Errorf("it answers, but refuses: %w", err)
	case !closed(err):
		return err
	case r.closesAtHello(ctx):
		return errNoHello
	}
	return fmt.Errorf("%w (%s)", err, store.ClosedConnectionHint)
}

func closed(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) }

// closesAtHello asks the URL's first host on a bare connection, because go-redis starts each of its own with HELLO.
func (r *Redis) closesAtHello(ctx context.Context) bool {
	addr := cmp.Or(slices.Concat([]string{r.options.Addr}, r.cluster.Addrs, r.failover.SentinelAddrs)...)
	conn, err := redis.NewDialer(&redis.Options{TLSConfig: r.tls(), DialTimeout: Timeout})(ctx, "tcp", addr)
	if err != nil {
		return false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	replies := bufio.NewReader(conn)
	ask := func(command string) (string, error) {
		if _, err := fmt.Fprintf(conn, "*1\r\n$%d\r\n%s\r\n", len(command), command); err != nil {
			return "", err
		}
		return replies.ReadString('\n')
	}
	if reply, _ := ask("PING"); !strings.HasPrefix(reply, "+PONG") && !strings.HasPrefix(reply, "-NOAUTH") {
		return false
	}
	_, err = ask("HELLO")
	return closed(err)
}
