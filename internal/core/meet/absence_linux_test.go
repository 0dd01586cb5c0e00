package meet

import (
	"errors"
	"testing"
	"time"
)

func TestReport(t *testing.T) {
	bothAddresses(t, 4, func(t *testing.T, cfg Config) {
		ctx := within(t, patience)
		server, client, _ := together(t, cfg, ctx, ctx)
		Report(cfg, []int{1, 3}) // rank 1 is present
		wantError(t, <-server, Lost, []int{3}, "rank 3 has ended without joining")
		wantError(t, <-client, Lost, []int{3}, "rank 3 has ended without joining")
	})
}

func TestExcuse(t *testing.T) {
	ctx, cfg := within(t, patience), job(t, 4)
	server := serving(ctx, t, cfg.as(0))
	Report(Config{Name: cfg.Name, Size: cfg.Size, Rejoin: true}, []int{0, 1, 3})
	if err := errors.Join(join(ctx, cfg.as(2)), <-server); err != nil {
		t.Error(err)
	}
}

func TestReportOfAnotherSizeIsIgnored(t *testing.T) {
	if e := newServer(Config{Size: 2}).ended(message{verb: report, size: 3, ranks: []int{1}}); e != nil {
		t.Error(e)
	}
}

// The test serves as rank 0, admits rank 1 and dies.
func TestRejoinOnlyBeforeTheHandOut(t *testing.T) {
	for _, absent := range [][]int{{2}, nil} {
		ctx, cfg := within(t, patience), job(t, 3)
		cfg.Rejoin = true
		addr, err := resolve(cfg)
		if err != nil {
			t.Fatal(err)
		}
		l, err := addr.listen()
		if err != nil {
			t.Fatal(err)
		}
		events, hangUp := l.events()
		client := start(ctx, cfg.as(1))
		if err := (<-events).client.send(message{verb: roster, absent: absent}); err != nil {
			t.Fatal(err)
		}
		l.release()
		hangUp()
		if absent == nil {
			wantError(t, <-client, Lost, []int{0}, "may have begun without this rank")
			continue
		}
		first := start(ctx, cfg.as(0))
		if err := errors.Join(join(ctx, cfg.as(2)), <-first, <-client); err != nil {
			t.Error(err)
		}
	}
}

// However slow the machine, a rank's wait cannot end sooner than Timeout after
// an arrival that it has heard of.
func TestArrivalRenewsTimeout(t *testing.T) {
	ctx, cfg := t.Context(), job(t, 4)
	cfg.Timeout = time.Second
	server, client := serving(ctx, t, cfg.as(0)), start(ctx, cfg.as(1))
	time.Sleep(cfg.Timeout / 5)
	arrival := time.Now()
	watch(t, cfg.as(2), 3)
	select {
	case <-server:
	case <-client:
	}
	if waited := time.Since(arrival); waited < cfg.Timeout {
		t.Errorf("a rank gave up %v after the last arrival", waited)
	}
}
