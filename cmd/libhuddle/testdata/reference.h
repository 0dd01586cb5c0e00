/* What huddle.h says of a collective, written as plain loops: whether a rank's call is valid, whether
 * two ranks agree, and the result. */
#pragma once

#include <math.h>

#include "expect.h"

enum { most_ranks = 4, most_pieces = 4 };

/* A buffer, in elements. */
typedef struct {
	size_t count;
	int pieces; /* -1 for a flat one */
	size_t piece[most_pieces];
	int counted;
	size_t counts[most_ranks];
} shape;

/* One rank's huddle_call, without its addresses. */
typedef struct {
	int kind, type, op, root, each, combine, dst_type, label, invalid;
	int askew; /* dst starts one byte into src */
	double scale;
	shape dst, src;
} request;

static int size;

static int is_type(int t) { return t >= HUDDLE_INT8 && t <= HUDDLE_COMPLEX128; }
static int is_float(int t) { return t >= HUDDLE_FLOAT16 && t <= HUDDLE_FLOAT64; }
static int is_complex(int t) { return t == HUDDLE_COMPLEX64 || t == HUDDLE_COMPLEX128; }
static size_t width(int t) { return is_type(t) ? (size_t[]){0, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 1, 8, 16}[t] : 1; }
static int dst_type_of(const request *q) { return q->dst_type ? q->dst_type : q->type; }

static int reduces(int k) { return k >= HUDDLE_ALLREDUCE && k <= HUDDLE_SCAN; }
static int gathers(int k) { return k == HUDDLE_ALLGATHER || k == HUDDLE_GATHER; }
static int scatters(int k) { return k == HUDDLE_REDUCE_SCATTER || k == HUDDLE_SCATTER; }
static int rooted(int k) { return k == HUDDLE_BROADCAST || k == HUDDLE_REDUCE || k == HUDDLE_GATHER || k == HUDDLE_SCATTER; }
static int has_dst(const request *q, int rank) { return rank == q->root || (q->kind != HUDDLE_REDUCE && q->kind != HUDDLE_GATHER); }
static int has_src(const request *q, int rank) { return q->kind != HUDDLE_BROADCAST && (rank == q->root || q->kind != HUDDLE_SCATTER); }

/* The buffer that is divided into shards, or whose length the ranks share; and the other one. */
static const shape *whole_of(const request *q) { return gathers(q->kind) || q->kind == HUDDLE_BROADCAST ? &q->dst : &q->src; }
static const shape *part_of(const request *q) { return whole_of(q) == &q->dst ? &q->src : &q->dst; }
static int has_whole(const request *q, int rank) { return whole_of(q) == &q->dst ? has_dst(q, rank) : has_src(q, rank); }

static size_t share(size_t count, int rank) { return count / size + ((size_t)rank < count % size); }
static size_t shard(const shape *s, int rank) { return s->counted ? s->counts[rank] : share(s->count, rank); }
static int piece_count(const shape *s) { return s->pieces > 0 ? s->pieces : 0; }

static size_t shard_start(const shape *s, int rank) {
	size_t start = 0;
	for (int r = 0; r < rank; r++) start += shard(s, r);
	return start;
}

static int overlaps(const request *q, int rank) {
	return q->askew && !gathers(q->kind) && !scatters(q->kind) && has_dst(q, rank) && has_src(q, rank) && q->dst.pieces < 0 &&
	       q->src.pieces < 0 && q->dst.count > 0 && q->src.count * width(q->type) > 1;
}

static int valid_arithmetic(const request *q, int rank) {
	int t = q->type, op = q->op, listed = (has_dst(q, rank) && q->dst.pieces > 0) || q->src.pieces > 0;
	if (q->dst_type || q->scale != 0)
		return (q->kind == HUDDLE_ALLREDUCE || q->kind == HUDDLE_REDUCE_SCATTER) && op == HUDDLE_SUM && is_float(t) && is_float(q->dst_type) &&
		       !isnan(q->scale) && !q->combine && !q->each && !listed && !q->dst.counted && !q->src.counted;
	if (!reduces(q->kind)) return 1;
	if (q->combine) return q->kind != HUDDLE_SCAN && !q->each;
	if (op == HUDDLE_MEAN) return is_float(t) || is_complex(t);
	if (is_complex(t)) return op == HUDDLE_SUM;
	return op >= HUDDLE_SUM && op <= (is_float(t) ? HUDDLE_MAX : HUDDLE_XOR);
}

static int valid_each(const request *q, int rank) {
	const shape *whole = whole_of(q), *part = part_of(q);
	if (whole->counted || (whole->pieces < 0 && whole->count > 0)) return 0;
	if (q->kind == HUDDLE_BROADCAST) return 1;
	if (q->kind != HUDDLE_ALLGATHER && q->kind != HUDDLE_REDUCE_SCATTER) return 0;
	if ((part->pieces < 0 && part->count > 0) || piece_count(part) != piece_count(whole)) return 0;
	for (int i = 0; i < whole->pieces; i++)
		if (part->piece[i] != share(whole->piece[i], rank)) return 0;
	return 1;
}

static int valid(const request *q, int rank) {
	const shape *whole = whole_of(q), *part = part_of(q);
	int sharded = gathers(q->kind) || scatters(q->kind);
	if (q->invalid || q->kind < HUDDLE_BARRIER || q->kind > HUDDLE_ALLTOALL) return 0;
	if (q->kind == HUDDLE_BARRIER) return 1;
	if (!is_type(q->type) || !valid_arithmetic(q, rank) || overlaps(q, rank)) return 0;
	if (rooted(q->kind) && (q->root < 0 || q->root >= size)) return 0;
	if (q->kind == HUDDLE_ALLTOALL ? whole->counted != part->counted : part->counted || (whole->counted && !sharded)) return 0;
	if (q->each) return valid_each(q, rank);
	if (whole->counted && has_whole(q, rank) && shard_start(whole, size) != whole->count) return 0;
	if (sharded) return (!has_whole(q, rank) && !whole->counted) || part->count == shard(whole, rank);
	if (whole->counted) return shard_start(part, size) == part->count && part->counts[rank] == whole->counts[rank];
	if (q->kind == HUDDLE_ALLTOALL && whole->count % size != 0) return 0;
	return !has_dst(q, rank) || !has_src(q, rank) || q->dst.count == q->src.count;
}

/* Reports whether the valid calls of ranks r and s belong together. */
static int agree(const request *all, int r, int s) {
	const request *a = &all[r], *b = &all[s];
	const shape *x = whole_of(a), *y = whole_of(b);
	if (a->kind != b->kind || a->label != b->label) return 0;
	if (a->kind == HUDDLE_BARRIER) return 1;
	if (a->type != b->type || a->each != b->each || a->dst_type != b->dst_type || a->scale != b->scale || x->counted != y->counted) return 0;
	if (rooted(a->kind) && a->root != b->root) return 0;
	if (reduces(a->kind) && (a->combine != b->combine || (!a->combine && a->op != b->op))) return 0;
	if (a->each) return piece_count(x) == piece_count(y) && memcmp(x->piece, y->piece, piece_count(x) * sizeof *x->piece) == 0;
	if (x->counted && a->kind == HUDDLE_ALLTOALL) return a->src.counts[s] == b->dst.counts[r];
	if (x->counted) return memcmp(x->counts, y->counts, size * sizeof *x->counts) == 0;
	if (a->kind == HUDDLE_GATHER || a->kind == HUDDLE_SCATTER) return r != a->root || part_of(b)->count == shard(x, s);
	return x->count == y->count;
}

/* Stores a number that is 0, or positive and normal in every float type, rounded to nearest even. */
static void store(unsigned char *at, int type, double v) {
	float single = (float)v;
	uint32_t bits = 0;
	memcpy(&bits, &single, sizeof bits);
	uint64_t word = (uint64_t)v;
	if (type == HUDDLE_FLOAT16 && bits) word = (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
	if (type == HUDDLE_BFLOAT16) word = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
	if (type == HUDDLE_FLOAT32) word = bits;
	if (type == HUDDLE_FLOAT64) memcpy(&word, &v, sizeof word);
	if (type == HUDDLE_BOOL) word = v != 0;
	memcpy(at, &word, width(type)); /* Both architectures are little-endian. */
}

static uint64_t scramble(uint64_t x) {
	x = (x ^ x >> 31) * 0x9e3779b97f4a7c15U + 1;
	return (x ^ x >> 29) * 0x9e3779b97f4a7c15U >> 20;
}

static uint64_t round_number;

/* Element i of a rank's input. Sums and products of these are exact in every type. */
static unsigned input(int type, int rank, size_t i) {
	return scramble((round_number * most_ranks + rank) << 24 | i) % (type == HUDDLE_BOOL ? 2 : 4);
}

/* Stores element i of the reduction by op over ranks first to last, which for one rank is its input. */
static void store_reduced(unsigned char *at, int dst_type, int type, int op, double scale, int first, int last, size_t i) {
	int parts = is_complex(type) ? 2 : 1;
	if (is_complex(type)) dst_type = type == HUDDLE_COMPLEX64 ? HUDDLE_FLOAT32 : HUDDLE_FLOAT64;
	for (int part = 0; part < parts; part++) {
		unsigned a = input(type, first, i * parts + part);
		for (int r = first + 1; r <= last; r++) {
			unsigned b = input(type, r, i * parts + part);
			a = (unsigned[]){0, a + b, a + b, a * b, a < b ? a : b, a > b ? a : b, a & b, a | b, a ^ b}[op];
		}
		store(at + part * width(dst_type), dst_type, a * scale / (op == HUDDLE_MEAN ? last - first + 1 : 1));
	}
}

static void store_input(unsigned char *at, int type, int rank, size_t i) { store_reduced(at, type, type, HUDDLE_SUM, 1, rank, rank, i); }

/* An operator whose order matters. arg points to the width of an element. */
static void combine(void *acc, const void *next, size_t count, void *arg) {
	unsigned char *a = acc;
	for (size_t i = 0; i < count * *(size_t *)arg; i++) a[i] = a[i] * 3 + ((const unsigned char *)next)[i];
}

/* Stores count elements of a result, from element start of the inputs, and returns their end. */
static unsigned char *put(unsigned char *at, const request *q, int first, int last, size_t start, size_t count) {
	size_t bytes = width(dst_type_of(q));
	for (size_t i = start; i < start + count; i++, at += bytes) {
		if (reduces(q->kind) && !q->combine) {
			store_reduced(at, dst_type_of(q), q->type, q->op, q->dst_type ? q->scale : 1, first, last, i);
			continue;
		}
		store_input(at, q->type, first, i);
		for (int r = first + 1; r <= last; r++) {
			unsigned char next[16];
			store_input(next, q->type, r, i);
			combine(at, next, 1, &bytes);
		}
	}
	return at;
}

/* Stores a rank's dst, end to end, after calls that are valid and agree. */
static void put_result(unsigned char *at, const request *all, int rank) {
	const request *q = &all[rank];
	const shape *whole = whole_of(q);
	size_t before[most_ranks] = {0}; /* by rank, the elements in the pieces of src so far */
	if (q->kind == HUDDLE_BROADCAST) {
		put(at, q, q->root, q->root, 0, q->dst.count);
	} else if (q->each) {
		for (int i = 0; i < whole->pieces; i++) {
			size_t start = before[rank] + shard_start(&(shape){.count = whole->piece[i]}, rank);
			if (q->kind == HUDDLE_REDUCE_SCATTER) at = put(at, q, 0, size - 1, start, q->dst.piece[i]);
			for (int r = 0; r < size; r++) {
				if (q->kind == HUDDLE_ALLGATHER) at = put(at, q, r, r, before[r], all[r].src.piece[i]);
				before[r] += all[r].src.piece[i];
			}
		}
	} else if (q->kind == HUDDLE_SCATTER) {
		put(at, q, q->root, q->root, shard_start(&all[q->root].src, rank), q->dst.count);
	} else if (reduces(q->kind)) {
		put(at, q, 0, q->kind == HUDDLE_SCAN ? rank : size - 1, scatters(q->kind) ? shard_start(whole, rank) : 0, q->dst.count);
	} else {
		for (int r = 0; r < size; r++) at = put(at, q, r, r, gathers(q->kind) ? 0 : shard_start(&all[r].src, rank), shard(&q->dst, r));
	}
}
