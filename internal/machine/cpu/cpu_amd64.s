//go:build !purego

#include "textflag.h"

TEXT ·Pause(SB), NOSPLIT, $0-0
	PAUSE
	RET

TEXT ·Prefetch(SB), NOSPLIT, $0-24
	MOVQ b_base+0(FP), AX
	MOVQ b_len+8(FP), CX
	ADDQ AX, CX
	JMP  test

loop:
	PREFETCHT0 (AX)
	ADDQ       $64, AX

test:
	CMPQ AX, CX
	JB   loop
	RET

TEXT ·Claim(SB), NOSPLIT, $0-24
	MOVQ b_base+0(FP), AX
	MOVQ b_len+8(FP), CX
	ADDQ AX, CX
	JMP  test

loop:
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX), which a CPU that lacks it ignores
	ADDQ $64, AX

test:
	CMPQ AX, CX
	JB   loop
	RET

TEXT ·repMovsb(SB), NOSPLIT, $0-48
	MOVQ dst_base+0(FP), DI
	MOVQ src_base+24(FP), SI
	MOVQ src_len+32(FP), CX
	REP; MOVSB
	RET

// LINE loads the 64 bytes at SI into X0 to X3, and STORE stores them at to.
#define LINE \
	MOVOU (SI), X0;   \
	MOVOU 16(SI), X1; \
	MOVOU 32(SI), X2; \
	MOVOU 48(SI), X3

#define STORE(move, to) \
	move X0, (to);   \
	move X1, 16(to); \
	move X2, 32(to); \
	move X3, 48(to)

TEXT ·streamLines(SB), NOSPLIT, $0-48
	MOVQ dst_base+0(FP), DI
	MOVQ src_base+24(FP), SI
	MOVQ src_len+32(FP), CX
	ADDQ SI, CX
	JMP  test

loop:
	LINE
	STORE(MOVNTO, DI)
	ADDQ $64, SI
	ADDQ $64, DI

test:
	CMPQ SI, CX
	JB   loop
	SFENCE
	RET

TEXT ·copyLinesBack(SB), NOSPLIT, $0-48
	MOVQ dst_base+0(FP), DI
	MOVQ src_base+24(FP), SI
	MOVQ src_len+32(FP), CX
	ADDQ SI, CX
	JMP  test

loop:
	LINE
	STORE(MOVOU, DI)
	MOVOU X0, (SI)
	ADDQ  $64, SI
	ADDQ  $64, DI

test:
	CMPQ SI, CX
	JB   loop
	RET
