"""Results, against Gloo's or against a sum in one process."""

import itertools
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from cases import MOVING, REDUCING, Setting, all_reduce, check
from torch.distributed import ReduceOp

from harness import run

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
ARITHMETIC = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
BITWISE = [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]


@pytest.mark.parametrize("size", [1, 2, 3])
def test_every_form_at_every_length(size):
    def main(rank):
        gloo = dist.new_group(backend="gloo")
        for case, rows, strided, background in itertools.product(
            REDUCING + MOVING, [1, 700, 70_001], [False, True], [False, True]
        ):
            check(case, gloo, rows=rows, strided=strided, background=background)

    run(main, size)


def test_empty_tensors():
    def main(rank):
        for case in REDUCING + MOVING:
            case(Setting(dist.group.WORLD, rows=0))
        dist.all_reduce(x := torch.ones(()))
        assert x == 2

    run(main)


def test_every_operator():
    def main(rank):
        gloo = dist.new_group(backend="gloo")
        pairs = [
            *itertools.product(FLOATS, ARITHMETIC),
            *itertools.product([*INTEGERS, torch.bool], ARITHMETIC + BITWISE),
        ]
        for dtype, op in pairs:
            for case in REDUCING:
                check(case, gloo, dtype=dtype, op=op)
        for dtype in FLOATS:
            check(all_reduce, gloo, dtype=dtype, op=ReduceOp.AVG)

    run(main, 3)


def test_mean_in_every_form():
    def main(rank):
        for case in REDUCING:
            sums, means = (case(Setting(dist.group.WORLD, op=op)) for op in (ReduceOp.SUM, ReduceOp.AVG))
            assert all(torch.equal(total, 3 * mean) for total, mean in zip(sums, means, strict=True))

    run(main, 3)


def test_the_mean_of_integers_rounds_toward_zero():
    def main(rank):
        for dtype in torch.int8, torch.int16, torch.int32, torch.int64:
            dist.all_reduce(x := torch.tensor([rank, 7 * rank, -7 * rank], dtype=dtype), ReduceOp.AVG)
            assert x.tolist() == [0, 3, -3]
        for dtype in torch.uint8, torch.uint16, torch.uint32, torch.uint64:
            dist.all_reduce(x := torch.tensor([7 * rank, 100], dtype=dtype), ReduceOp.AVG)
            assert x.tolist() == [3, 100]
        for dtype in torch.uint8, torch.int8, torch.int32, torch.uint32:
            dist.all_reduce(x := torch.tensor([torch.iinfo(dtype).max], dtype=dtype), ReduceOp.AVG)
            assert x.item() == torch.iinfo(dtype).max
        dist.all_reduce(x := torch.tensor([2**62 + 2**61], dtype=torch.uint64), ReduceOp.AVG)
        assert x.item() == 2**62 + 2**61
        dist.all_reduce(x := torch.tensor([2**60 + 1]), ReduceOp.AVG)
        assert x.item() == 2**60 + 1
        for case in REDUCING:
            sums, means = (case(Setting(dist.group.WORLD, torch.int32, op=op)) for op in (ReduceOp.SUM, ReduceOp.AVG))
            assert all(torch.equal(total, 2 * mean) for total, mean in zip(sums, means, strict=True))

    run(main)


def test_dtypes_that_gloo_lacks():
    def main(rank):
        gloo = dist.new_group(backend="gloo")
        for dtype in torch.int16, torch.uint16, torch.uint32, torch.uint64:
            for case in REDUCING + MOVING:
                check(case, gloo, torch.int64, dtype=dtype)
        for dtype in torch.float8_e4m3fn, torch.float8_e5m2:
            for case in MOVING:
                check(case, gloo, torch.float32, dtype=dtype)

    run(main)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex(dtype):
    def main(rank):
        def of(r):
            return torch.tensor([1 + 2j, 3j * r, r, 5], dtype=dtype)

        dist.all_reduce(x := of(rank))
        assert torch.equal(x, of(0) + of(1))
        dist.reduce(x := of(rank).conj(), 0, ReduceOp.AVG)
        assert torch.equal(x, ((of(0) + of(1)) / 2 if rank == 0 else of(1)).conj())
        dist.reduce_scatter_tensor(x := torch.empty(2, dtype=dtype), of(rank))
        assert torch.equal(x, (of(0) + of(1)).chunk(2)[rank])
        dist.gather(of(rank), xs := [of(7), of(7)] if rank == 0 else [])
        assert all(torch.equal(x, of(r)) for r, x in enumerate(xs))

    run(main)


def test_sums_are_in_rank_order():
    def main(rank):
        xs = [torch.randn(100_000, generator=torch.Generator().manual_seed(r)) * 10**r for r in range(3)]
        want = xs[0] + xs[1] + xs[2]
        dist.all_reduce(xs[rank])
        assert torch.equal(xs[rank], want)

    run(main, 3)


def test_uneven_lists():
    def main(rank):
        dist.all_gather(xs := [torch.empty(r) for r in range(3)], torch.full([rank], float(rank)))
        assert [x.tolist() for x in xs] == [[], [1], [2, 2]]
        dist.reduce_scatter(x := torch.empty(rank), [torch.full([r], float(rank + r)) for r in range(3)])
        assert x.tolist() == [3 + 3 * rank] * rank
        xs = [torch.empty(r + 2 * rank) for r in range(3)]
        dist.all_to_all(xs, [torch.full([rank + 2 * r], 10.0 * rank + r) for r in range(3)])
        assert [x.tolist() for x in xs] == [[10 * r + rank] * (r + 2 * rank) for r in range(3)]

    run(main, 3)


def test_all_to_all_in_place_and_with_splits_on_one_rank():
    def main(rank):
        x = torch.arange(4) + 10 * rank
        dist.all_to_all_single(x, x, *([[2, 2], [2, 2]] if rank else []))
        assert x.tolist() == [[0, 1, 10, 11], [2, 3, 12, 13]][rank]

    run(main)


def test_ranks_whose_strides_differ():
    def main(rank):
        values = torch.arange(24.0).view(1, 2, 3, 4)
        dist.all_reduce(x := values.clone(memory_format=torch.channels_last if rank else torch.contiguous_format))
        assert torch.equal(x, 2 * values)
        dist.broadcast(x := torch.ones(1).expand(3) if rank == 0 else torch.zeros(3), 0)
        assert x.tolist() == [1, 1, 1]

    run(main)


def test_tensors_of_autograd_and_inference():
    def main(rank):
        leaf = torch.nn.Parameter(torch.ones(3, 2).t())
        with torch.inference_mode():
            inferred = torch.ones(3, 2).t()
        for x in leaf, inferred:
            dist.all_reduce(x)
            dist.all_reduce(x, async_op=True).get_future().wait()
            assert x.tolist() == [[4] * 3] * 2

    run(main)


def test_coalescing_several_dtypes():
    def main(rank):
        xs = [torch.ones(2, dtype=dtype) for dtype in (torch.float32, torch.float32, torch.int64, torch.bfloat16)]
        wholes = [x.new_empty(4) for x in xs]
        with dist._coalescing_manager():
            for x in xs:
                dist.all_reduce(x)
        with dist._coalescing_manager():
            for whole, x in zip(wholes, xs, strict=True):
                dist.all_gather_into_tensor(whole, x)
        with dist._coalescing_manager():
            for whole, x in zip(wholes, xs, strict=True):
                dist.reduce_scatter_tensor(x, whole)
        assert [x.tolist() for x in xs] == [[4, 4]] * 4

    run(main)


def test_sparse_all_reduce():
    def main(rank):
        def new():
            seeded = torch.Generator().manual_seed(rank)
            indices = torch.randint(4, (2, 5 * rank), generator=seeded)
            return torch.sparse_coo_tensor(
                indices, torch.randint(9, (5 * rank, 3), generator=seeded).float(), (4, 4, 3)
            )

        dist.all_reduce(want := new(), group=dist.new_group(backend="gloo"))
        work = dist.all_reduce(got := new(), async_op=True)
        dist.all_reduce(after := torch.ones(1))
        assert work.get_future().wait()[0].is_sparse and after == 3
        assert torch.equal(got.to_dense(), want.to_dense()) and got._nnz() == want._nnz()

    run(main, 3)


def test_objects():
    def main(rank):
        dist.all_gather_object(got := [None] * 3, {"rank": rank})
        assert got == [{"rank": r} for r in range(3)]
        dist.broadcast_object_list(got := ["x" * 1000 * rank, rank], 2)
        assert got == ["x" * 2000, 2]
        dist.gather_object(rank, got := [None] * 3 if rank == 1 else None, 1)
        assert got == ([0, 1, 2] if rank == 1 else None)
        dist.scatter_object_list(got := [None], ["a", "bb", ("c",)], 0)
        assert got == [["a", "bb", ("c",)][rank]]

    run(main, 3)


def test_subgroups():
    def main(rank):
        ends = dist.new_group([0, 2], group_desc="ends")
        if rank != 1:
            dist.all_reduce(x := torch.tensor([rank + 1]), group=ends)
            assert x == 4 and ends.group_desc == "ends"
            dist.destroy_process_group(ends)
        if rank != 0:
            last = dist.new_group([1, 2], use_local_synchronization=True)
            dist.broadcast(x := torch.tensor([rank]), 2, last)
            assert x == 2
        dist.barrier()

    run(main, 3)


@pytest.mark.parametrize("backend", ["gloo", "huddle"])
def test_short_forms_of_the_methods(backend):
    def main(rank):
        group = dist.group.WORLD
        group.allreduce(x := torch.tensor([rank + 1])).wait()
        group.allreduce([x], ReduceOp.PRODUCT).wait()
        group.allreduce(x, op=ReduceOp.MAX).wait()
        group.broadcast(y := x + rank, 1).wait()
        group.allgather(ys := [x.clone(), x.clone()], y + rank).wait()
        group.barrier().wait()
        assert ys == [10, 11]
        group.allreduce(tensor=x, op=ReduceOp.SUM, timeout=timedelta(seconds=60)).wait()
        group.broadcast(tensor=(y := x + rank), root=1).wait()
        group.reduce(tensor=y, root=0, op=ReduceOp.SUM).wait()
        group.gather(output_tensors=[] if rank else ys, input_tensor=y, root=0).wait()
        group.scatter(output_tensor=x, input_tensors=[] if rank else ys, root=0).wait()
        assert x == [38, 19][rank]
        group.reduce_scatter(output=y, input=[x, 2 * x], op=ReduceOp.SUM).wait()
        assert y == [57, 114][rank]

    run(main, backend=backend)


def test_contiguous_tensors_are_not_copied():
    def main(rank):
        n = 1 << 20
        xs, ys = [torch.ones(n) for _ in range(2)], [torch.ones(n) for _ in range(2)]

        def copies(call, *args):
            with torch.profiler.profile(profile_memory=True) as profile:
                call(*args)
            return any(event.cpu_memory_usage >= n for event in profile.events())

        assert copies(dist.all_reduce, xs[0][::2])
        assert not copies(dist.all_reduce, xs[0])
        assert not copies(dist.all_reduce_coalesced, xs)
        assert not copies(dist.all_gather, xs, ys[0])
        assert not copies(dist.all_gather, xs, xs[rank])
        assert not copies(dist.reduce_scatter, ys[0], xs)
        assert not copies(dist.reduce_scatter, xs[rank], xs)
        assert not copies(dist.all_to_all, xs, ys)
        assert not copies(dist.gather, ys[0], None if rank else xs)
        assert not copies(dist.scatter, ys[0], None if rank else xs, 0)

    run(main)
