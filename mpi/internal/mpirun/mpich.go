//go:build mpich

package mpirun

const debianName = "mpirun.mpich"

var (
	flags    = []string{"-launcher", "fork", "-iface", "lo", "-localhost", "127.0.0.1"}
	settings = []string{
		"MPIR_CVAR_NOLOCAL=1",                    // no shared memory
		"UCX_TLS=tcp,self", "UCX_NET_DEVICES=lo", // if it is built on UCX
		"FI_PROVIDER=tcp", "FI_TCP_IFACE=lo", // if on libfabric
	}
)
