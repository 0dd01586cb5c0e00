module github.com/huddle/huddle

go 1.26.0

// It has no Go in it, and its build folders come and go.
ignore ./python

require (
	github.com/edsrzf/mmap-go v1.2.0
	github.com/klauspost/cpuid/v2 v2.4.2
	github.com/x448/float16 v0.8.4
	golang.org/x/sys v0.51.0
	gonum.org/v1/gonum v0.18.0
	pgregory.net/rapid v1.3.0
)
