module github.com/huddle/huddle/mpi

go 1.26.0

require (
	github.com/huddle/huddle v0.0.0-20261231133453-5b5733ee9751
	golang.org/x/sys v0.51.0
)

require (
	github.com/edsrzf/mmap-go v1.2.0 // indirect
	github.com/klauspost/cpuid/v2 v2.4.2 // indirect
	github.com/x448/float16 v0.8.4 // indirect
)

// Importers ignore this line, and get the version required above: it must name a
// real commit that has everything this module uses.
replace github.com/huddle/huddle => ../
