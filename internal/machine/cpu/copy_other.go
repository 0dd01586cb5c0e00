//go:build !amd64 || purego

package cpu

func methods() []Method { return []Method{Memmove} }

func repMovsb(dst, src []byte) { copy(dst, src) }

func streamLines(dst, src []byte) { copy(dst, src) }

func copyLinesBack(dst, src []byte) { copy(dst, src) }
