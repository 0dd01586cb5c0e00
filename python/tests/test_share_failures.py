"""What huddle.share refuses, and what happens when ranks disagree or die."""

import contextlib
import copy
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from sharing import Net, assert_close, compare, in_list, loss_of, pair, predict, run_cases, sgd, train, values
from torch import nn

import huddle
from harness import run, two_hosts

CASES = []
case = in_list(CASES)


def is_last():
    return dist.get_rank() == dist.get_world_size() - 1


def refused(model, match, group=None):
    """Checks that a model is refused, and is left as it was."""

    def snapshot():
        tensors = [(name, id(p), type(p), p.data_ptr()) for name, p in model.state_dict(keep_vars=True).items()]
        return tensors, [list(vars(module)) for module in model.modules()]

    before, weights = snapshot(), copy.deepcopy(model.state_dict())
    with pytest.raises(dist.DistBackendError, match=match):
        huddle.share(model, group)
    assert snapshot() == before
    assert_close(model.state_dict(), weights)


@case
def models_that_differ():
    changes = {
        r"gate\.weight \(parameter, torch.float64, \[2, 7\]": lambda model: setattr(model, "gate", nn.Linear(7, 2)),
        "float32": lambda model: model.gate.float(),
        r"gate\.weight \(frozen": lambda model: model.gate.requires_grad_(False),
        "tied to embed": lambda model: setattr(model.head, "weight", nn.Parameter(model.embed.weight.clone())),
        "nothing more": lambda model: model.register_buffer("count", torch.zeros(1)),
    }
    for text, change in changes.items():
        model = Net()
        if is_last():
            change(model)
        refused(model, f"models differ: .*{text}")
    compare(train)


@case
def models_that_one_rank_cannot_share():
    aliased = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    aliased[1].weight = nn.Parameter(aliased[0].weight.data)
    for text, model in ("max_norm", nn.Embedding(3, 2, max_norm=1)), ("the same memory", aliased):
        refused(model if is_last() else nn.Linear(2, 2), f"on rank {dist.get_world_size() - 1}, .*{text}")
    with torch.device("meta"):
        unfilled = nn.Linear(2, 2)
        unfilled.register_buffer("table", torch.ones(2), persistent=False)
    others = {
        "not a torch.nn.Module": [1],
        "no shape yet": nn.LazyLinear(2),
        "shared already": huddle.share(nn.Linear(2, 2)),
        "DistributedDataParallel": nn.parallel.DistributedDataParallel(nn.Linear(2, 2)),
        "not a dense tensor": nn.ParameterList([torch.eye(2).to_sparse()]),
        "no state dict would fill it": unfilled,
    }
    for text, model in others.items():
        with pytest.raises(dist.DistBackendError, match=text):
            huddle.share(model if dist.get_rank() == 0 else nn.Linear(2, 2))


@case
def a_group_of_another_backend():
    refused(Net(), "whose backend is huddle", dist.new_group(backend="gloo"))


@case
def one_rank_changes_the_weights_alone():
    model, plain = pair()
    with pytest.raises(dist.DistBackendError, match="disagree"), torch.no_grad():
        model.embed.weight.zero_() if is_last() else dist.barrier()
    assert_close(values(model), values(plain))


@case
def one_rank_steps_while_the_others_go_backward():
    model, plain = pair()
    loss_of(model, 0).backward()
    with pytest.raises(dist.DistBackendError, match="Every rank must make the same backward passes"):
        sgd(model).step() if is_last() else loss_of(model, 1).backward()
    train(model)
    train(plain)
    assert_close(values(model), values(plain))


@case
def a_rank_without_gradients_does_not_get_a_batch_ahead():
    model, _ = pair()
    with pytest.raises(dist.DistBackendError, match="Every rank must make the same backward passes"):
        sgd(model).step() if is_last() else loss_of(model, 0).backward()


@case
def one_rank_reads_what_the_others_may_still_write():
    model, _ = pair()
    with torch.no_grad():
        model.embed.weight.zero_()
    with pytest.raises(dist.DistBackendError, match="disagree"):
        predict(model) if is_last() else dist.barrier()
    assert not predict(model).any()


@case
def ranks_load_different_keys():
    model, plain = pair()
    with pytest.raises(dist.DistBackendError, match="with the same keys"):
        model.load_state_dict({"gate.bias": torch.ones(1)} if is_last() else {}, strict=False)
    assert_close(predict(model), predict(plain))


@case
def a_step_between_the_passes_fails_as_in_one_process():
    for model in pair():
        loss = loss_of(model, 0)
        train(model, steps=1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@case
def a_pass_that_raises_leaves_the_model_working():
    def fail(*_):
        raise ValueError("planned")

    def program(model):
        with pytest.raises(IndexError):
            model(torch.tensor([99]))
        hook = model.encoder.register_full_backward_hook(fail)
        with pytest.raises(ValueError, match="planned"):
            loss_of(model, 0).backward()
        hook.remove()
        train(model)

    compare(program)


@case
def parameters_may_not_leave_the_window():
    changes = [
        lambda model: model.float(),
        lambda model: model.to_empty(device="cpu"),
        lambda model: setattr(model, "scale", nn.Parameter(torch.tensor(1.0))),
        lambda model: setattr(model.gate.weight, "data", model.gate.weight.data * 2),
    ]
    for change in changes:
        model = huddle.share(Net())
        with pytest.raises(RuntimeError, match="no longer shared"):
            change(model)
            predict(model)


@case
def a_write_to_part_of_a_parameter_is_made_or_refused():
    """DTensor runs some of these on a gathered copy, and which ones depends on PyTorch's version."""
    writes = [
        lambda p: p[0].zero_(),
        lambda p: p.data[2:4].fill_(1),
        lambda p: p[:, 1].fill_(2),
        lambda p: p.detach().chunk(2)[1].mul_(2),
        lambda p: p.T[:, 3].zero_(),
        lambda p: p.narrow(0, 1, 5)[1:].normal_(3, 0),
        lambda p: p.triu_(),
        lambda p: p.grad[0].zero_(),
        lambda p: p.grad.data[1:].zero_(),
    ]
    model, plain = pair()
    for each in model, plain:
        loss_of(each, 0).backward()
    ours, theirs = model.embed.weight, plain.embed.weight
    assert_close(ours[0].full_tensor(), theirs[0])
    with torch.no_grad():
        with pytest.raises(RuntimeError, match="only a gathered copy"):
            ours[0].zero_()
        for write in writes:
            with contextlib.suppress(RuntimeError):
                write(ours)
                write(theirs)
            assert_close((ours.full_tensor(), ours.grad.full_tensor()), (theirs, theirs.grad))


@case
def a_gradient_that_is_not_yet_averaged_cannot_be_clamped():
    model, _ = pair()
    with model.no_sync():
        loss_of(model, 0).backward()
    with pytest.raises(RuntimeError):
        nn.utils.clip_grad_value_(model.embed.weight, 0.001, foreach=False)


@case
def parameters_may_not_be_added():
    for owner, name, new in ("", "gate", nn.Linear(7, 1)), ("gate", "extra", nn.Parameter(torch.ones(1))):
        model = huddle.share(Net())
        setattr(model.get_submodule(owner), name, new)
        with pytest.raises(RuntimeError, match=r"gate\.\w+ is new"):
            predict(model)


@case
def what_would_silently_do_nothing():
    for device in "cpu", "meta":
        model = Net().to(device)
        optimizer = sgd(model)
        huddle.share(model)
        with pytest.raises(RuntimeError, match=r"make it after huddle\.share"):
            optimizer.step()
    model = huddle.share(Net())
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(model)
    with pytest.raises(RuntimeError, match="call backward"):
        torch.autograd.grad(loss_of(model, 0), model.scale, allow_unused=True)
    with pytest.raises(RuntimeError, match=r"use autograd\.grad"):
        loss_of(model, 0).backward(create_graph=True)
    with pytest.raises(RuntimeError, match="no longer shared"):
        model.embed.weight.data = model.embed.weight.data * 2
    model.scale.register_hook(print)
    with pytest.raises(RuntimeError, match="would never run"):
        predict(model)


@pytest.mark.parametrize("size", [2, 3])
def test_mistakes(size):
    run_cases(CASES, size)


@pytest.mark.parametrize(("size", "when"), [(2, "forward"), (3, "backward"), (2, "update"), (3, "update")])
def test_a_death_is_an_error_and_half_an_update_is_never_used(size, when):
    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    def main(rank):
        model = huddle.share(Net())
        optimizer = sgd(model)
        train(model, optimizer, 1)
        if rank == 1:
            hooks = {
                "forward": model.encoder.register_forward_hook,
                "backward": model.encoder.register_full_backward_hook,
                "update": optimizer.register_step_post_hook,
            }
            hooks[when](die)
        with pytest.raises(dist.DistBackendError, match="rank 1"):
            train(model, optimizer, 1)
        if when == "update":
            with pytest.raises(dist.DistBackendError, match="rank 1"):
                predict(model)
        else:
            assert predict(model).isfinite().all()

    run(main, size, seconds=60, killed=[1])


@pytest.mark.skipif(
    not os.environ.get("HUDDLE_TEST_PRIVILEGED") and (os.geteuid() != 0 or not shutil.which("ip")),
    reason="needs root and iproute2",
)
def test_a_group_that_spans_hosts_is_refused():
    def main(rank):
        refused(Net(), "spans hosts")
        own = [dist.new_group(ranks) for ranks in ([0, 1], [2])][rank // 2]
        assert predict(huddle.share(Net(), own)).isfinite().all()

    with two_hosts() as (a, b):
        run(main, 3, hosts=[a, a, b])


def test_importing_huddle_leaves_dtensor_unloaded():
    program = "import sys, huddle; huddle.share; sys.exit('torch.distributed.tensor' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
