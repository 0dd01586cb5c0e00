package supervise

import (
	"os"
	"strconv"

	"github.com/huddle/huddle/internal/core/launchenv"
	"golang.org/x/sys/unix"
)

// A rendezvous is where the ranks of a PyTorch script find each other. The launcher holds
// it for one attempt, so it outlasts any rank, and the kernel removes it however the job ends.
type rendezvous struct {
	socket *os.File // bound and never listening, to keep the port from other jobs
	port   int      // 0 where there are no sockets, which ranks that use the store do not need
	store  *os.File // an empty file, for huddle's Python package to open as a FileStore
}

func newRendezvous() (r rendezvous, err error) {
	r.socket, r.port = reservePort()
	// The name lets a rank check that the file stands for its MASTER_PORT.
	r.store, err = newMemfd("store-" + strconv.Itoa(r.port))
	return r, err
}

// reservePort binds a free port. The kernel then picks it for nobody else, but rank 0 can
// still listen there, since PyTorch's server also sets SO_REUSEADDR.
func reservePort() (*os.File, int) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, 0
	}
	// After a failure here the port reads as 0.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	_ = unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})
	socket := os.NewFile(uintptr(fd), "port")
	address, _ := unix.Getsockname(fd)
	if bound, ok := address.(*unix.SockaddrInet4); ok {
		return socket, bound.Port
	}
	return socket, 0
}

func (r rendezvous) close() {
	r.socket.Close()
	r.store.Close()
}

// torchrunEnviron returns the variables that torchrun would give a rank.
func (a *attempt) torchrunEnviron(rank int) []string {
	number, size := strconv.Itoa(rank), strconv.Itoa(a.Size)
	env := []string{
		"RANK=" + number, "LOCAL_RANK=" + number, "ROLE_RANK=" + number,
		"WORLD_SIZE=" + size, "LOCAL_WORLD_SIZE=" + size, "ROLE_WORLD_SIZE=" + size,
		"GROUP_RANK=0", "GROUP_WORLD_SIZE=1",
		"ROLE_NAME=" + launchenv.Role,
		"MASTER_ADDR=127.0.0.1",
		"MASTER_PORT=" + strconv.Itoa(a.rendezvous.port),
		"HUDDLE_STORE=" + launchenv.PathOf(a.rendezvous.store),
		"TORCHELASTIC_RUN_ID=" + a.Name,
		"TORCHELASTIC_RESTART_COUNT=" + strconv.Itoa(a.restart),
		"TORCHELASTIC_MAX_RESTARTS=" + strconv.Itoa(a.Restarts),
		"TORCHELASTIC_USE_AGENT_STORE=False",
	}
	if a.getenv("OMP_NUM_THREADS") == "" {
		env = append(env, "OMP_NUM_THREADS="+strconv.Itoa(max(1, min(a.cpus, len(a.cores))/a.Size)))
	}
	if a.getenv("PYTHONUNBUFFERED") == "" { // Python would hold back what it prints to a pipe.
		env = append(env, "PYTHONUNBUFFERED=1")
	}
	return env
}
