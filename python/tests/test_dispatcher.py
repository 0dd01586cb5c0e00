"""What PyTorch does between a script and its backend: compiling, tracing, autograd and debugging."""

import json
import os
import time
from datetime import timedelta

import cases
import pytest
import torch
import torch._dynamo
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from cases import MOVING, REDUCING, Setting
from test_parallel import new_model, train
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import huddle
from harness import run


@pytest.mark.parametrize("buffers", [False, True])
def test_compiled_ddp(buffers):
    def main(rank):
        results = []
        for group in dist.new_group(backend="gloo"), dist.group.WORLD:
            module = new_model().insert(1, nn.BatchNorm1d(16)) if buffers else new_model()
            model = nn.parallel.DistributedDataParallel(module, process_group=group)
            weights = train(torch.compile(model, backend="aot_eager"), rank, 2)
            results.append((weights, [weight.grad for weight in weights], list(module.buffers())))
        assert_close(*results)

    run(main)


def test_a_compiled_function_gives_the_eager_values():
    def main(rank):
        def calls(x):
            dist.broadcast(y := x + rank, 1)
            dist.all_reduce(z := y * x, async_op=True).wait()
            dist.barrier()
            got = torch.empty_like(z)
            for work in dist.isend(z + rank, 1 - rank), dist.irecv(got, 1 - rank):
                work.wait()
            return got + 1

        x = torch.tensor([2.0, 3.0])
        assert calls(x).tolist() == [14 - rank, 26 - rank]
        assert torch.equal(torch.compile(calls, backend="aot_eager")(x), calls(x))

    run(main)


def summed(x):
    dist.all_reduce(y := x.clone())
    return y


def test_make_fx_keeps_the_collective():
    def main(rank):
        for mode in "real", "fake":
            assert make_fx(summed, tracing_mode=mode)(torch.ones(1))(torch.tensor([10.0 + 10 * rank])) == 30

    run(main)


def test_jit_trace_keeps_the_collective_or_refuses():
    def main(rank):
        try:
            traced = torch.jit.trace(summed, torch.ones(1), check_trace=False)
        except RuntimeError as refusal:
            assert "ProcessGroup" in str(refusal)
        else:
            assert traced(torch.tensor([10.0 + 10 * rank])) == 30

    run(main)


def test_wait_tensor_waits_for_an_eager_call():
    def main(rank):
        time.sleep(0.3 * rank)
        with functional.allow_inflight_collective_as_graph_input_ctx():
            dist.all_reduce(x := torch.ones(1), async_op=True)
            assert functional.wait_tensor(x) == 2
            dist.all_reduce(x, async_op=True).wait()
            assert torch._C._distributed_c10d._get_work_registry_size() == 0

    run(main)


def test_autograd_notices_an_output_that_it_had_saved():
    def main(rank):
        w, buffer = torch.ones(2, requires_grad=True), torch.ones(2)
        loss = (w * buffer).sum()
        dist.all_gather_into_tensor(buffer, torch.full([1], 5.0))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()

    run(main)


def test_versions_change_where_gloo_changes_them():
    class Watched(Setting):
        def new(self, rows=None):
            made.append(x := super().new(rows).clone())
            return x

    def changed(case, group):
        made.clear()
        case(Watched(group))
        return [x._version > 0 for x in made]

    def main(rank):
        gloo = dist.new_group(backend="gloo")
        for case in REDUCING + MOVING:
            assert changed(case, dist.group.WORLD) == changed(case, gloo), case.__name__

    made = []
    run(main)


def test_futures_hold_what_gloos_do():
    class Watched(Setting):
        def call(self, function, *args, **more):
            work = function(*args, group=self.group, async_op=True, **more)
            future = work if isinstance(work, torch.Future) else work.get_future()
            self.value = future.wait()

    def main(rank):
        gloo = dist.new_group(backend="gloo")
        for case in cases.all_reduce, cases.all_reduce_coalesced, cases.broadcast, cases.all_gather, cases.scatter:
            case(ours := Watched(dist.group.WORLD))
            case(theirs := Watched(gloo))
            assert_close(ours.value, theirs.value, msg=case.__name__)

    run(main)


@pytest.mark.parametrize("mode", [lambda: torch.device("meta"), FakeTensorMode], ids=["meta", "fake"])
def test_tensors_without_elements_move_nothing(mode):
    def main(rank):
        if rank == 0:  # The peer takes no part.
            with mode():
                x, whole = torch.ones(2), torch.ones(4)
                dist.all_reduce(x)
                dist.all_reduce(x, async_op=True).wait()
                dist.broadcast(x, 1)
                dist.all_gather([x, x], x)
                dist.all_gather_into_tensor(whole, x)
                dist.reduce_scatter_tensor(x, whole)
                dist.all_to_all_single(x, x)
                dist.send(x, 1)
                dist.recv(x, 1)
        assert huddle.stats().calls == 0 and summed(torch.ones(1)) == 2

    run(main)


def test_ddp_of_a_fake_model():
    def main(rank):
        with FakeTensorMode():
            torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 3), init_sync=False)

    run(main, 1)


def test_beside_a_backend_for_gpus():
    def main(rank):
        for group in dist.group.WORLD, dist.new_group():
            cpu, cuda = (group._get_backend(torch.device(device)) for device in ("cpu", "cuda"))
            assert (cpu.name(), cuda.name()) == ("huddle", "gloo")
            dist.all_reduce(x := torch.ones(1), group=group)
            cuda.allreduce([x]).wait()
            assert x == 4 and huddle.stats(group).calls == 1
        dist.barrier()
        assert_close(train(nn.parallel.DistributedDataParallel(new_model()), rank, 2), train(new_model()))

    run(main, backend="cpu:huddle,cuda:gloo")


@pytest.mark.parametrize("backend", ["gloo", "huddle"])
def test_debug_detail_compares_shapes(backend):
    def main(rank):
        assert summed(torch.ones(1)) == 2
        if backend == "huddle":  # On Gloo, this crashes PyTorch 2.14.
            assert_close(train(nn.parallel.DistributedDataParallel(new_model()), rank, 2), train(new_model()))
        dist.barrier(dist.new_group())
        with pytest.raises(RuntimeError, match="Detected mismatch"):
            dist.all_reduce(torch.ones([2, 3] if rank else [3, 2]))

    run(main, backend=backend, before=lambda _: dist.set_debug_level(dist.DebugLevel.DETAIL))


def test_the_backends_options():
    def main(rank):
        for backend in "gloo", "huddle":
            group = dist.new_group([0, 2], timedelta(seconds=77), backend)
            if rank != 1:
                options = group._get_backend(torch.device("cpu")).options
                assert (options.backend, options._timeout.seconds, options.global_ranks_in_group) == (
                    backend,
                    77,
                    [0, 2],
                )
        dist.barrier()

    run(main, 3)


@pytest.mark.skipif(torch.__version__ < "2.14", reason="only PyTorch's own backends can use its recorder")
def test_the_flight_recorder():
    def main(rank):
        dist.all_reduce(torch.ones(2, 3))
        dist.broadcast(torch.ones(5), 0, async_op=True).wait()
        entries = json.loads(torch._C._distributed_c10d._dump_fr_trace_json())["entries"]
        assert [(entry["profiling_name"].split(":")[1], entry["input_sizes"]) for entry in entries] == [
            ("allreduce", [[2, 3]]),
            ("broadcast", [[5]]),
        ]

    run(main, before=lambda _: os.environ.update(TORCH_FR_BUFFER_SIZE="10"))
