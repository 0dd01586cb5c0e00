/* Draws calls from all that huddle_call can express, and compares each with reference.h. A call
 * gives that result and changes no other byte, or else every rank refuses it and changes none.
 *
 * The arguments are a seed and a number of calls. Every rank draws all the ranks' calls, and so
 * knows what to expect. */
#include "reference.h"

enum { most_elements = 40000, buffer_bytes = (2 * most_elements + 64) * 16, arena_bytes = 2 * buffer_bytes };

static huddle_comm comm;
static int rank;
static uint64_t state;

static size_t below(size_t n) { return scramble(++state) % n; }
static int between(int lo, int hi) { return lo + (int)below(hi - lo + 1); }
static int one_in(size_t n) { return below(n) == 0; }

/* Divides total among count parts at random. Some are empty. */
static void divide(size_t total, size_t *parts, int count) {
	for (int i = 0; i < count; i++) {
		parts[i] = i == count - 1 ? total : below(total + 1) * !one_in(5);
		total -= parts[i];
	}
}

static void cut(shape *s, int pieces) {
	s->pieces = pieces == 0 && s->count > 0 ? -1 : pieces;
	divide(s->count, s->piece, s->pieces);
}

static shape flat(size_t count) { return (shape){.count = count, .pieces = -1}; }

/* Gives each rank buffers that suit the call that they all have. */
static void draw_buffers(request *all, size_t count) {
	int kind = all->kind, sharded = gathers(kind) || scatters(kind), listed = !all->dst_type && one_in(2);
	shape whole = flat(kind == HUDDLE_ALLTOALL ? count / size * size : count);
	if (all->each) cut(&whole, between(count > 0, most_pieces));
	whole.counted = !all->each && !all->dst_type && (sharded || kind == HUDDLE_ALLTOALL) && one_in(2);
	divide(whole.count, whole.counts, size);
	for (int r = 0; r < size; r++) {
		shape *part = (shape *)part_of(&all[r]);
		*(shape *)whole_of(&all[r]) = whole;
		*part = flat(sharded ? shard(&whole, r) : whole.count);
		if (all->each) *part = (shape){.pieces = whole.pieces};
		for (int i = 0; i < part->pieces; i++) {
			part->piece[i] = share(whole.piece[i], r);
			part->count += part->piece[i];
		}
	}
	for (int r = 0; r < size && whole.counted && kind == HUDDLE_ALLTOALL; r++) all[r].dst = (shape){.pieces = -1, .counted = 1};
	for (int r = 0; r < size && whole.counted && kind == HUDDLE_ALLTOALL; r++) {
		all[r].src.count = below(count / 2 + 1);
		divide(all[r].src.count, all[r].src.counts, size);
		for (int s = 0; s < size; s++) {
			all[s].dst.counts[r] = all[r].src.counts[s];
			all[s].dst.count += all[r].src.counts[s];
		}
	}
	for (int r = 0; r < size && listed && !all->each; r++) {
		cut(&all[r].dst, between(-1, most_pieces));
		cut(&all[r].src, between(-1, most_pieces));
	}
}

/* Draws calls that are valid and agree. */
static void draw(request *all) {
	const size_t limits[] = {1, 6, 6, 40, 40, 40, 400, 400, 4000, 4000, most_elements, most_elements};
	request q;
	do {
		q = (request){.kind = between(1, 10), .type = between(1, 15), .op = between(1, 8), .root = between(0, size - 1), .label = between(0, 2)};
		q.each = one_in(4);
		q.combine = one_in(5);
		if (one_in(8)) {
			q.kind = one_in(2) ? HUDDLE_ALLREDUCE : HUDDLE_REDUCE_SCATTER;
			q.op = HUDDLE_SUM;
			q.dst_type = between(HUDDLE_FLOAT16, HUDDLE_FLOAT64);
			q.scale = between(0, 12) / 4.0;
		}
	} while (!valid(&q, 0));
	for (int r = 0; r < size; r++) all[r] = q;
	draw_buffers(all, below(limits[below(LENGTH(limits))]));
}

static void mutate_shape(shape *s) {
	int i = between(0, size - 1), j = between(0, size - 1);
	switch (below(6)) {
	case 0:
		s->count += s->count > 0 && one_in(2) ? -1 : 1;
		cut(s, s->pieces);
		break;
	case 1: cut(s, between(0, most_pieces)); break;
	case 2: cut(s, -1); break;
	case 3:
		s->counted = !s->counted;
		for (int r = 0; r < size; r++) s->counts[r] = share(s->count, r);
		break;
	case 4: s->counts[i]++; break;
	default:
		s->counts[j] += s->counts[i] > 0;
		s->counts[i] -= s->counts[i] > 0;
	}
}

/* Changes one field, to any value. */
static void mutate(request *q) {
	switch (below(17)) {
	case 0: q->kind = between(0, 11); break;
	case 1: q->type = between(0, 16); break;
	case 2: q->op = one_in(9) ? 256 + q->op : between(0, 9); break;
	case 3: q->root = one_in(9) ? 65536 + q->root : between(-1, size); break;
	case 4: q->each = !q->each; break;
	case 5: q->combine = !q->combine; break;
	case 6: q->dst_type = one_in(2) ? between(0, 16) : between(HUDDLE_FLOAT16, HUDDLE_FLOAT64); break;
	case 7: q->scale = one_in(4) ? NAN : between(0, 4) / 4.0; break;
	case 8: q->label = between(0, 2); break;
	case 9: q->invalid = 1; break;
	case 10: q->askew = 1; break;
	default: mutate_shape(one_in(2) ? &q->dst : &q->src);
	}
}

/* Where a buffer lies. A flat one is a single piece. */
typedef struct {
	int count;
	huddle_piece pieces[most_pieces];
} placement;

/* Lays the pieces out backwards, with gaps, and moves *next past them. */
static placement place(const shape *s, int type, unsigned char **next) {
	placement p = {.count = s->pieces < 0 ? 1 : s->pieces};
	for (int i = p.count - 1; i >= 0; i--) {
		p.pieces[i] = (huddle_piece){*next, s->pieces < 0 ? s->count : s->piece[i]};
		*next += p.pieces[i].count * width(type) + 16;
	}
	return p;
}

/* Copies elements that lie end to end to their places, or to the same places in a copy of the arena. */
static void spread(const placement *p, int type, const unsigned char *from, const unsigned char *arena, unsigned char *into) {
	for (int i = 0; i < p->count; i++) {
		memcpy(into + ((unsigned char *)p->pieces[i].data - arena), from, p->pieces[i].count * width(type));
		from += p->pieces[i].count * width(type);
	}
}

/* Makes the valid call q work in place, if it can. */
static void put_in_place(request *q, placement *dst, placement *src) {
	if (!has_dst(q, rank) || !has_src(q, rank) || width(q->type) != width(dst_type_of(q))) return;
	if (!gathers(q->kind) && !scatters(q->kind)) {
		if (q->src.counted) return;
		*dst = *src;
		q->dst = q->src;
		return;
	}
	placement *whole = gathers(q->kind) ? dst : src, *part = gathers(q->kind) ? src : dst;
	for (int i = 0; i < part->count && part->count == whole->count && (q->each || whole->count == 1); i++) {
		size_t start = shard_start(q->each ? &(shape){.count = whole->pieces[i].count} : whole_of(q), rank);
		part->pieces[i].data = (unsigned char *)whole->pieces[i].data + start * width(q->type);
	}
}

static huddle_call express(const request *q, const placement *dst, const placement *src, size_t *element_bytes) {
	huddle_call call = *CALL(.kind = q->kind, .type = q->type, .op = q->op, .root = q->root, .each = q->each, .scale = q->scale,
	                         .dst_type = q->dst_type, .combine = q->combine ? combine : NULL, .combine_arg = element_bytes,
	                         .dst_counts = q->dst.counted ? q->dst.counts : NULL, .src_counts = q->src.counted ? q->src.counts : NULL,
	                         .label = (const char *[]){NULL, "weights", "weighty"}[q->label], .invalid = q->invalid ? "it cannot" : NULL);
	if (q->dst.pieces < 0) {
		call.dst = dst->pieces->data;
		call.dst_count = q->dst.count;
	} else {
		call.dst_pieces = dst->pieces;
		call.dst_piece_count = dst->count;
	}
	if (q->src.pieces < 0) {
		call.src = src->pieces->data;
		call.src_count = q->src.count;
	} else {
		call.src_pieces = src->pieces;
		call.src_piece_count = src->count;
	}
	return call;
}

static huddle_status expected_status(const request *all) {
	if (!valid(&all[rank], rank)) return HUDDLE_INVALID;
	for (int r = 0; r < size; r++)
		if (!valid(&all[r], r)) return HUDDLE_MISMATCH;
	for (int r = 0; r < size; r++)
		for (int s = 0; s < size; s++)
			if (!agree(all, r, s)) return HUDDLE_MISMATCH;
	return HUDDLE_OK;
}

static huddle_status run(const huddle_call *call, int in_background) {
	if (!in_background) return huddle_do(comm, call);
	huddle_work work;
	OK(huddle_start(comm, call, &work));
	huddle_status status = huddle_wait(work, -1, NULL);
	OK(huddle_release(work));
	return status;
}

static void describe(const request *all) {
	for (const request *q = all; q < all + size; q++)
		printf("kind %d type %d op %d root %d each %d combine %d dst_type %d scale %g askew %d; dst %zu in %d, counted %d; src %zu in %d, counted %d\n",
		       q->kind, q->type, q->op, q->root, q->each, q->combine, q->dst_type, q->scale, q->askew, q->dst.count, q->dst.pieces,
		       q->dst.counted, q->src.count, q->src.pieces, q->src.counted);
}

/* Makes this rank's call in arena, and checks it. Its style has the choices that are each rank's own. */
static huddle_status check(request *all, unsigned char *arena, uint64_t style) {
	static unsigned char elements[buffer_bytes], wanted[arena_bytes];
	request q = all[rank];
	huddle_status want = expected_status(all);
	unsigned char *end = arena + (style % 5 == 0); /* at times unaligned */
	placement src = place(&q.src, q.type, &end), dst = place(&q.dst, dst_type_of(&q), &end);
	if (overlaps(&q, rank))
		dst.pieces->data = (unsigned char *)src.pieces->data + 1;
	else if (want != HUDDLE_INVALID && q.kind != HUDDLE_BARRIER && style % 3 == 0)
		put_in_place(&q, &dst, &src);

	memset(arena, 0xee, end - arena);
	int broadcast = q.kind == HUDDLE_BROADCAST && !q.dst_type;
	for (size_t i = 0; is_type(q.type) && i < (broadcast ? q.dst.count : q.src.count); i++) store_input(elements + i * width(q.type), q.type, rank, i);
	spread(broadcast ? &dst : &src, q.type, elements, arena, arena);
	memcpy(wanted, arena, end - arena);
	if (want == HUDDLE_OK && q.kind != HUDDLE_BARRIER && has_dst(&q, rank)) {
		put_result(elements, all, rank);
		spread(&dst, dst_type_of(&q), elements, arena, wanted);
	}

	size_t element_bytes = width(q.type);
	huddle_call call = express(&q, &dst, &src, &element_bytes);
	call.timeout = style % 7 == 0 ? 100 : 0;
	huddle_status got = run(&call, style % 4 == 0);
	if (got != want || memcmp(arena, wanted, end - arena) != 0) {
		printf("call %d on rank %d has status %d and wants %d, or has the wrong bytes\n%s\n", (int)round_number, rank, got, want,
		       got ? huddle_error_text() : "");
		describe(all);
		exit(1);
	}
	return got;
}

int main(int argc, char **argv) {
	static unsigned char own[arena_bytes];
	void *shared = NULL;
	EXPECT(argc == 3);
	OK(huddle_join(NULL, &comm));
	OK(huddle_alloc(comm, arena_bytes, &shared));
	rank = huddle_rank(comm);
	size = huddle_size(comm);
	EXPECT(size <= most_ranks);
	state = strtoull(argv[1], NULL, 10) << 32;

	int statuses[HUDDLE_MISMATCH + 1] = {0}, paths[HUDDLE_DIRECT + 1] = {0};
	for (round_number = 0; round_number < strtoull(argv[2], NULL, 10); round_number++) {
		request all[most_ranks];
		draw(all);
		/* A third stay as drawn. In the rest, one rank changes a field, or all change the same one. */
		int change = between(0, 2), odd = between(0, size - 1);
		uint64_t before = state;
		for (int r = 0; r < size; r++) {
			state = before;
			if (change == 2 || (change == 1 && r == odd)) mutate(&all[r]);
		}
		state = before + 100;
		size_t sharers = one_in(2) ? SIZE_MAX : below(1U << size);
		huddle_status status = check(all, sharers >> rank & 1 ? shared : own, scramble(below(1U << 30) * most_ranks + (one_in(2) ? rank : 0)));
		EXPECT(change || status == HUDDLE_OK);
		huddle_stats stats = {.struct_size = sizeof stats};
		OK(huddle_get_stats(comm, &stats));
		statuses[status]++;
		paths[stats.path] += status == HUDDLE_OK;
	}
	printf("%d right, %d invalid, %d mismatched; %d inline, %d staged, %d direct\n", statuses[HUDDLE_OK], statuses[HUDDLE_INVALID],
	       statuses[HUDDLE_MISMATCH], paths[HUDDLE_INLINE], paths[HUDDLE_STAGED], paths[HUDDLE_DIRECT]);
	EXPECT(size == 1 || (paths[HUDDLE_INLINE] && paths[HUDDLE_STAGED] && paths[HUDDLE_DIRECT] && statuses[HUDDLE_MISMATCH]));
	OK(huddle_close(comm));
	puts("passed");
	return 0;
}
