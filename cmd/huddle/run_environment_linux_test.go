//go:build amd64 || arm64

package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/huddle/huddle/internal/machine/host"
)

func TestRunEnvironment(t *testing.T) {
	t.Parallel()
	const script = `echo $HUDDLE_NAME $r/$HUDDLE_SIZE $GOMAXPROCS $HUDDLE_TIMEOUT $(cat)`
	cpus := host.ReadCPUs().Usable()
	cmd := ranks(t, "-n 2 -name job -timeout 90s", script)
	cmd.Stdin = strings.NewReader("input")
	begin(t, cmd)().expect(t, 0,
		fmt.Sprintf("[0] job 0/2 %d 1m30s input\n", max(2, cpus/2)),
		fmt.Sprintf("[1] job 1/2 %d 1m30s\n", max(2, cpus/2)))

	begin(t, ranks(t, "-n 1 -name job", script))().expect(t, 0, fmt.Sprintf("job 0/1 %d\n", max(2, cpus)))

	cmd = ranks(t, "-n 2 -name job", script)
	cmd.Env = append(cmd.Env, "GOMAXPROCS=7", "HUDDLE_RANK=9")
	begin(t, cmd)().expect(t, 0, "[1] job 1/2 7\n")
}

func TestRunSetsTorchrunsVariables(t *testing.T) {
	t.Parallel()
	const script = `echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK $MASTER_ADDR $TORCHELASTIC_RUN_ID \
		$TORCHELASTIC_RESTART_COUNT/$TORCHELASTIC_MAX_RESTARTS $TORCHELASTIC_USE_AGENT_STORE $OMP_NUM_THREADS $PYTHONUNBUFFERED
		[ $HUDDLE_RESTART$r != 00 ] || kill -KILL $$`
	for threads, want := range map[string]string{"": "1", "5": "5"} {
		size := min(host.ReadCPUs().Usable(), 64) + 1
		if size > 64 && threads == "" {
			continue // A rank for each CPU would be too many.
		}
		cmd := ranks(t, fmt.Sprintf("-n %d -name job -restarts 1", size), script)
		cmd.Env = append(cmd.Env, "OMP_NUM_THREADS="+threads, "PYTHONUNBUFFERED=", "RANK=7", "MASTER_ADDR=outer", "TORCHELASTIC_USE_AGENT_STORE=True")
		begin(t, cmd)().expect(t, 0, fmt.Sprintf("[1] 1/%d 1/%[1]d 0 127.0.0.1 job 1/1 False %s 1\n", size, want))
	}
}

func TestRunKeepsAPortAndAStoreForEachAttempt(t *testing.T) {
	t.Parallel()
	cmd := ranks(t, "-n 2 -restarts 1 -prefix=false", `echo $HUDDLE_RESTART >>$HUDDLE_STORE; mark $HUDDLE_RESTART-$r; await $HUDDLE_RESTART-0 $HUDDLE_RESTART-1
		[ $HUDDLE_RESTART = 1 ] || kill -KILL $$
		cat $HUDDLE_STORE; echo $MASTER_PORT >tmp$r; mv tmp$r port$r; await done`)
	wait := begin(t, cmd)
	ports := marked(t, cmd, "port0", "port1")
	address := &syscall.SockaddrInet4{Port: ports[0], Addr: [4]byte{127, 0, 0, 1}}
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer syscall.Close(fd)
	if err := syscall.Bind(fd, address); ports[0] != ports[1] || !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("the ports are %v, and taking the first gave %v", ports, err)
	}
	if err := errors.Join(syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1), syscall.Bind(fd, address), syscall.Listen(fd, 1)); err != nil {
		t.Errorf("a server cannot use the port: %v", err)
	}
	if err := os.WriteFile(cmd.Dir+"/done", nil, 0o666); err != nil {
		t.Fatal(err)
	}
	if got := wait(); got.status != 0 || got.stdout != "1\n1\n1\n1\n" {
		t.Errorf("want each rank to read only this attempt's two lines; got %+v", got)
	}
}

func TestRunNamesAreFresh(t *testing.T) {
	t.Parallel()
	const script = `echo $HUDDLE_NAME; mark $HUDDLE_RESTART-$r; await $HUDDLE_RESTART-0 $HUDDLE_RESTART-1; [ $HUDDLE_RESTART = 1 ]`
	waits := []func() outcome{
		begin(t, ranks(t, "-n 2 -restarts 5 -prefix=false", script)),
		begin(t, ranks(t, "-n 2 -restarts 5 -prefix=false", script)),
	}
	var all string
	for _, wait := range waits {
		got := wait()
		got.expect(t, 0, "restart 1 of 5")
		all += got.stdout
	}
	if names := sortedLines(all); len(names) != 8 || len(slices.Compact(names)) != 4 {
		t.Errorf("want a name for each attempt of each launch, shared by its 2 ranks; got:\n%s", all)
	}
}

func TestRunBind(t *testing.T) {
	t.Parallel()
	var want []string
	for _, cpu := range host.ReadCPUs().Allowed {
		want = append(want, strconv.Itoa(cpu))
	}
	if len(want) > 64 {
		t.Skip("a rank for each CPU would be too many")
	}
	got := begin(t, ranks(t, fmt.Sprintf("-n %d -bind -prefix=false", len(want)), `grep Cpus_allowed_list /proc/self/status | cut -f2`))()
	got.expect(t, 0)
	if slices.Sort(want); !slices.Equal(sortedLines(got.stdout), want) {
		t.Errorf("ranks ran on %q, want one each of %q", got.stdout, want)
	}
}

func TestRunNoticesOtherHosts(t *testing.T) {
	t.Parallel()
	for world, want := range map[string]bool{"1": false, "2": true} {
		cmd := ranks(t, "-n 1", "true")
		cmd.Env = append(cmd.Env, "RANK=0", "WORLD_SIZE="+world, "LOCAL_RANK=0", "LOCAL_WORLD_SIZE=1", "MASTER_PORT=1")
		if got := begin(t, cmd)(); got.status != 0 || strings.Contains(got.stderr, "spans hosts") != want {
			t.Errorf("in a world of %s: %+v", world, got)
		}
	}
}
