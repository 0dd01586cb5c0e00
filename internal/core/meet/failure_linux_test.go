package meet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/huddle/huddle/internal/machine/stopwatch"
)

// serving starts a rank and returns once it is the server.
func serving(ctx context.Context, t *testing.T, cfg Config) <-chan error {
	t.Helper()
	done := start(ctx, cfg)
	connect(t, cfg).close()
	return done
}

// together returns once ranks 0, serving, and 1 have met in a job of 4. The
// test itself is rank 2, through the socket, and rank 3 is absent.
func together(t *testing.T, cfg Config, ctx0, ctx1 context.Context) (server, client <-chan error, third *socket) {
	t.Helper()
	server, client = serving(ctx0, t, cfg.as(0)), start(ctx1, cfg.as(1))
	return server, client, watch(t, cfg.as(2), 3)
}

// The test plays the other one of ranks 0 and 1, and lets the deadline pass only
// once the two have met.
func TestExpiryNamesTheAbsent(t *testing.T) {
	for role, arrive := range map[string]func(context.Context, *testing.T, Config) <-chan error{
		"server": func(ctx context.Context, t *testing.T, cfg Config) <-chan error {
			done := serving(ctx, t, cfg.as(0))
			watch(t, cfg.as(1), 2, 3)
			return done
		},
		"client": func(ctx context.Context, t *testing.T, cfg Config) <-chan error {
			events := hosting(t, cfg)
			done := start(ctx, cfg.as(1))
			if err := (<-events).client.send(message{verb: roster, absent: []int{2, 3}}); err != nil {
				t.Fatal(err)
			}
			<-events // it asks for the next roster
			return done
		},
	} {
		t.Run(role, func(t *testing.T) {
			bothAddresses(t, 4, func(t *testing.T, cfg Config) {
				parent, expire := context.WithCancelCause(t.Context())
				ctx := stopwatch.WithTimeout(parent, patience)
				defer ctx.Stop()
				done := arrive(ctx, t, cfg)
				expire(context.DeadlineExceeded)
				err := <-done
				wantError(t, err, Expired, []int{2, 3}, "ranks 2 and 3 have not arrived after ")
				wantError(t, err, Expired, []int{2, 3}, fmt.Sprintf("joins under the name %q", cfg.Name))
				if !errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("%v does not wrap the context's error", err)
				}
			})
		})
	}
}

// hosting takes the job's address, so that the test can play the server.
func hosting(t *testing.T, cfg Config) <-chan event {
	t.Helper()
	addr, err := resolve(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { addr.dir.Close() })
	l, err := addr.listen()
	if err != nil {
		t.Fatal(err)
	}
	events, hangUp := l.events()
	t.Cleanup(func() {
		l.release()
		hangUp()
	})
	return events
}

func TestExpirySaysHowLong(t *testing.T) {
	cfg := job(t, 2)
	cfg.Timeout = 50 * time.Millisecond
	begun := time.Now()
	err := join(t.Context(), cfg)
	_, rest, _ := strings.Cut(fmt.Sprint(err), "rank 1 has not arrived after ")
	text, _, _ := strings.Cut(rest, ":")
	if said, _ := time.ParseDuration(text); said < cfg.Timeout || said > time.Since(begun)+time.Millisecond {
		t.Errorf("after %v: %v", time.Since(begun), err)
	}
}

func TestNearDeadlinesBothExpire(t *testing.T) {
	aborted := &Error{Kind: Aborted, Ranks: []int{0}, Absent: []int{2}, Err: errors.New("gave up")}
	wantError(t, preferExpiry(within(t, sameDeadline/2), Config{}, aborted), Expired, []int{2}, "rank 2 has not arrived")
	wantError(t, preferExpiry(within(t, patience), Config{}, aborted), Aborted, []int{0}, "gave up")
}

func TestGivingUpAbortsTheRest(t *testing.T) {
	for quitter := range 2 {
		ctxs := []context.Context{within(t, patience), within(t, patience)}
		ctx, cancel := context.WithCancelCause(ctxs[quitter])
		ctxs[quitter] = ctx
		server, client, _ := together(t, job(t, 4), ctxs[0], ctxs[1])
		cancel(errors.New("bored"))
		errs := []error{<-server, <-client}
		wantError(t, errs[1-quitter], Aborted, []int{quitter}, "gave up waiting for rank 3: bored")
		// A client whose server is slow to answer names the absent ranks it last heard of.
		if e, ok := errors.AsType[*Error](errs[quitter]); !ok || e.Kind != Expired || !slices.Contains(e.Ranks, 3) || !errors.Is(e, context.Canceled) {
			t.Errorf("rank %d gave up and got %v", quitter, errs[quitter])
		}
	}
}

func TestLostClient(t *testing.T) {
	ctx := within(t, patience)
	server, client, third := together(t, job(t, 4), ctx, ctx)
	third.close()
	wantError(t, <-server, Lost, []int{2}, "rank 2 died")
	wantError(t, <-client, Lost, []int{2}, "rank 2 died")
}

func TestMismatchReachesLateRanks(t *testing.T) {
	for text, odd := range map[string]struct {
		change func(*Config)
		ranks  []int
	}{
		"two processes claim rank 0":                 {func(c *Config) { c.Rank = 0 }, []int{0}},
		"size: rank 0 has 3, rank 1 has 2":           {func(c *Config) { c.Size = 2 }, []int{0, 1}},
		"size: rank 0 has 3, rank 7 has 8":           {func(c *Config) { c.Rank, c.Size = 7, 8 }, []int{0, 7}},
		"layout version: rank 0 has 0, rank 1 has 9": {func(c *Config) { c.Version = 9 }, []int{0, 1}},
	} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			ctx, cfg := within(t, patience), job(t, 3)
			wrong := cfg.as(1)
			odd.change(&wrong)
			server, client := serving(ctx, t, cfg.as(0)), start(ctx, wrong)
			time.Sleep(linger / 20)
			for _, err := range []error{join(ctx, cfg.as(2)), <-server, <-client} {
				wantError(t, err, Mismatch, odd.ranks, text)
			}
			joinAll(t, cfg, 1)
		})
	}
}

func TestFailedCreate(t *testing.T) {
	full := errors.New("no memory")
	var made *os.File
	ctx, cfg := within(t, patience), job(t, 2)
	server := make(chan error)
	go func() {
		_, err := Meet(ctx, cfg.as(0), func(infos [][]byte) ([][]*os.File, error) {
			files, err := echo(infos)
			made = files[0][1]
			return files, errors.Join(full, err)
		})
		server <- err
	}()
	connect(t, cfg).close()
	wantError(t, join(ctx, cfg.as(1)), Aborted, []int{0}, "no memory")
	err := <-server
	wantError(t, err, Aborted, []int{0}, "no memory")
	if !errors.Is(err, full) || made.Close() == nil {
		t.Errorf("the server's error, %v, hides create's, or its files stayed open", err)
	}
}

func TestStrangersAreIgnored(t *testing.T) {
	bothAddresses(t, 2, func(t *testing.T, cfg Config) {
		ctx := within(t, patience)
		server := serving(ctx, t, cfg.as(0))
		connect(t, cfg) // says nothing
		for _, packet := range [][]byte{
			{}, []byte("GET / HTTP/1.1\r\n\r\n"), make([]byte, 2*maxPacket),
			message{verb: leave}.encode(),
			message{verb: hello, rank: 2, size: 2}.encode(),
			message{verb: hello, rank: 1, size: 2}.encode()[:headerBytes-1],
		} {
			c := connect(t, cfg)
			if err := c.now(func(fd int) error { return unix.Send(fd, packet, 0) }); err != nil {
				t.Fatal(err)
			}
			if m, _, err := c.receive(); err == nil {
				t.Errorf("%q was answered with %+v", packet, m)
			}
		}
		if err := errors.Join(join(ctx, cfg.as(1)), <-server); err != nil {
			t.Error(err)
		}
	})
}

// FuzzHandshake decodes a packet, and plays it twice to a server.
func FuzzHandshake(f *testing.F) {
	f.Add(message{verb: hello, rank: 1, size: 3, body: []byte("info")}.encode())
	f.Add(message{verb: hello, rank: wireRanks - 1, size: wireRanks, version: 7}.encode())
	f.Add(message{verb: roster, absent: []int{2, 511}}.encode())
	f.Add(message{verb: failure, kind: Lost, ranks: []int{9}, absent: []int{1}, body: []byte("died")}.encode())
	f.Add(message{verb: excuse, size: 3, ranks: []int{0, 2, 700}}.encode())
	f.Add([]byte("huddle"))
	f.Fuzz(func(t *testing.T, packet []byte) {
		m, err := decode(packet)
		if err != nil {
			return
		}
		if again, err := decode(m.encode()); err != nil || !reflect.DeepEqual(again, m) {
			t.Fatalf("%+v came back as %+v, %v", m, again, err)
		}
		s := newServer(Config{Size: 3})
		for range 2 {
			pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|socketFlags, 0)
			if err != nil {
				t.Fatal(err)
			}
			defer unix.Close(pair[1])
			g := &client{socket: wrap(pair[0])}
			defer g.close()
			if e := s.handle(event{client: g, msg: m}); e != nil && m.verb != report || g.admitted != (m.verb == hello) {
				t.Fatalf("%+v as a first message: admitted %t, failure %v", m, g.admitted, e)
			}
		}
		if (s.mismatch != nil) != (m.verb == hello) {
			t.Fatalf("%+v from two clients: mismatch %v", m, s.mismatch)
		}
	})
}

// A client that reads nothing, as if stopped, must find its files waiting
// however many ranks came after it.
func TestDeafClientHoldsNobodyUp(t *testing.T) {
	ctx, cfg := within(t, patience), job(t, 8)
	rest := []<-chan error{serving(ctx, t, cfg.as(0))}
	deaf := watch(t, cfg.as(1), 2, 3, 4, 5, 6, 7)
	for rank := 2; rank < cfg.Size; rank++ {
		rest = append(rest, start(ctx, cfg.as(rank)))
		time.Sleep(10 * rosterPause)
	}
	for _, done := range rest {
		if err := <-done; err != nil {
			t.Error(err)
		}
	}
	if m, _, err := deaf.receive(); err != nil || m.verb != roster || len(m.absent) > 0 {
		t.Errorf("got %+v, %v; want word that all have arrived", m, err)
	}
	m, files, err := deaf.receive()
	defer closeFiles(files)
	if err != nil || m.verb != grant || len(files) != 2 {
		t.Errorf("got %+v with %d files, %v; want the grant", m, len(files), err)
	}
}
