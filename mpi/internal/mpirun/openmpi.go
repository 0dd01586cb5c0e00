//go:build !mpich

package mpirun

const debianName = "mpirun.openmpi"

var (
	flags    = []string{"--allow-run-as-root", "--oversubscribe", "--bind-to", "none"}
	settings = []string{
		"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=tcp,self", "OMPI_MCA_btl_tcp_if_include=lo", // data
		"OMPI_MCA_oob_tcp_if_include=lo", "PRTE_MCA_oob_tcp_if_include=lo", // the launcher's channel
		"OMPI_MCA_plm_rsh_agent=false", // No remote shell is needed, or wanted.
		"OMPI_MCA_mpi_yield_when_idle=1",
	}
)
