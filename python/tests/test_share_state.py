"""Saving and loading a shared model, and building one on the meta device."""

import io
import os
import tempfile

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from sharing import Net, assert_close, compare, dawdle, in_list, pair, predict, run_cases, train, values, whole
from torch import nn, optim
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_state_dict,
    set_model_state_dict,
    set_state_dict,
)

import huddle

CASES = []
case = in_list(CASES)


class Counting(Net):
    """Has a buffer too."""

    def __init__(self):
        super().__init__()
        self.register_buffer("shift", torch.randn(7))

    def middle(self, x):
        return super().middle(x + self.shift)


def seeded(seed=0):
    torch.manual_seed(seed)
    return Counting()


def blank():
    with torch.device("meta"):
        return Counting()


def adam(model):
    return optim.AdamW(model.parameters(), lr=0.01)


def follows(model, plain):
    assert_close(predict(model), predict(plain))
    train(model, steps=1)
    train(plain, steps=1)
    assert_close(values(model), values(plain))


@case
def one_rank_loads_before_sharing():
    model = blank()
    if dist.get_rank() == 0:
        model.load_state_dict(seeded().state_dict(), assign=True)
        model.head.weight = model.embed.weight  # Assigning unties them.
    follows(huddle.share(model), seeded())


@case
def hooks_on_blank_parameters_run():
    def halve(parameter):
        parameter.grad /= 2

    model, plain = seeded() if dist.get_rank() == 0 else blank(), seeded()
    for each in model, plain:
        each.embed.weight.register_hook(lambda gradient: gradient * 3)
        each.gate.bias.register_post_accumulate_grad_hook(halve)
    follows(huddle.share(model), plain)


@case
def another_ranks_rows_are_refused():
    model, plain = pair(Counting)
    torch.save(model.state_dict(), file := io.BytesIO())
    dist.broadcast_object_list(saved := [file.getvalue()])
    with pytest.raises(dist.DistBackendError, match="another's rows"):
        model.load_state_dict(torch.load(io.BytesIO(saved[0])))
    follows(model, plain)


@case
def any_change_can_be_made_to_a_full_tensor():
    def program(model):
        torch.manual_seed(2)
        weight = whole(model.embed.weight.detach())
        nn.init.orthogonal_(weight)[0] = 0
        model.embed.load_state_dict({"weight": weight})
        return predict(model)

    compare(program)


@case
def one_rank_loads_after_sharing():
    model = huddle.share(blank())
    state = seeded().state_dict() if dist.get_rank() == 0 else {}
    dawdle()
    set_model_state_dict(model, state, options=StateDictOptions(full_state_dict=True, broadcast_from_rank0=True))
    follows(model, seeded())


@case
def every_rank_loads_a_plain_state():
    for assign in False, True:
        model = huddle.share(blank())
        dawdle()
        model.load_state_dict(seeded().state_dict(), assign=assign)
        if dist.get_rank() == 1:
            assert_close(predict(model), predict(seeded()))
        follows(model, seeded())


@case
def part_of_a_model_is_loaded():
    def program(model):
        model.encoder.load_state_dict(seeded(1).encoder.state_dict())
        model.load_state_dict({"gate.bias": torch.ones(1)}, strict=False)
        return predict(model)

    compare(program)


@case
def a_blank_model_is_initialized_in_place():
    def initialize(model):
        torch.manual_seed(3)
        for parameter in model.parameters():
            nn.init.normal_(parameter, std=0.2)
        model.shift.fill_(1)
        return model

    follows(initialize(huddle.share(blank())), initialize(seeded()))


@case
def a_blank_model_cannot_run():
    model, state = huddle.share(blank()), seeded().state_dict()
    with pytest.raises(dist.DistBackendError, match="scale was on the meta device"):
        predict(model)
    model.load_state_dict({name: value for name, value in state.items() if name != "gate.bias"}, strict=False)
    with pytest.raises(dist.DistBackendError, match=r"gate\.bias was on the meta device"):
        predict(model)
    model.load_state_dict(state)
    follows(model, seeded())


@case
def a_full_state_is_plain():
    model, plain = pair(Counting)
    state = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
    torch.save(state, file := io.BytesIO())
    file.seek(0)
    assert_close(torch.load(file), plain.state_dict())


@case
def each_rank_saves_its_own_rows():
    model, plain = pair(Counting)
    torch.save(model.state_dict(), file := io.BytesIO())
    train(model, steps=1)
    file.seek(0)
    model.load_state_dict(torch.load(file, weights_only=False))
    follows(model, plain)


@case
def a_save_in_the_background_has_the_old_weights():
    model, plain = pair(Counting)
    with tempfile.TemporaryDirectory() as own:
        dist.broadcast_object_list(folder := [os.path.join(own, "saved")])
        saving = dcp.async_save(model.state_dict(), checkpoint_id=folder[0], process_group=dist.new_group())
        train(model, steps=2)
        saving.result()
        dcp.load(model.state_dict(), checkpoint_id=folder[0])
        follows(model, plain)


@pytest.mark.parametrize("size", [2, 3])
def test_loading(size):
    run_cases(CASES, size)


def test_checkpoints_move_between_sizes_and_to_a_plain_model(tmp_path):
    def save(model, optimizer, name):
        dawdle()
        state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
        dcp.save(state, checkpoint_id=tmp_path / name)

    def resume(model, name):
        optimizer = adam(model)
        state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
        dawdle()
        # A parameter that has had no gradient has no state to load.
        dcp.load(state, checkpoint_id=tmp_path / name, planner=dcp.DefaultLoadPlanner(allow_partial_load=True))
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        return optimizer

    def stage(number, make):
        """Goes on from the stage before, and must match a model that never stopped."""

        def program():
            model, plain = make(), seeded()
            optimizer = resume(model, str(number - 1)) if number else adam(model)
            train(model, optimizer, 2)
            save(model, optimizer, str(number))
            optimizer = adam(plain)
            for _ in range(number + 1):
                train(plain, optimizer, 2)
            assert_close(values(model), values(plain))

        return [program]

    run_cases(stage(0, lambda: huddle.share(seeded())), 2)
    run_cases(stage(1, lambda: huddle.share(blank())), 3)
    run_cases(stage(2, lambda: seeded(7)), 1)
    run_cases(stage(3, lambda: huddle.share(seeded(8))), 2)
