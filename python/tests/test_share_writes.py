"""A pass cannot change a shared model's weights, by any route."""

import pytest
import torch
import torch.distributed as dist
from sharing import assert_close, compare, gradients, in_list, pair, run_cases, values
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.nn import functional

import huddle

CASES = []
case = in_list(CASES)

REFUSAL = r"(weight|scale|frozen) cannot be changed|destination is read-only"

LIBRARY = torch.library.Library("test_share", "FRAGMENT")  # It is there before the first model is shared.
LIBRARY.define("step(Tensor(a!) x) -> ()")


class Writer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 3))
        self.scale = nn.Parameter(torch.tensor(2.0))
        self.frozen = nn.Parameter(torch.ones(3), requires_grad=False)

    def forward(self, action=lambda model: None):
        action(self)
        return self.weight * self.scale


WRITES = [
    lambda model: model.weight.data[1, 1].zero_(),
    lambda model: model.weight[1].data.add_(1),
    lambda model: model.weight.detach().mul_(2),
    lambda model: model.scale.data.clamp_(max=1),
    lambda model: torch.no_grad()(lambda: model.weight.add_(1))(),
    lambda model: torch.inference_mode()(lambda: model.weight.add_(1))(),
    lambda model: torch.neg(model.weight.data, out=model.weight.data),
    lambda model: model.weight.data.square_(),  # This operator and the next are made of others.
    lambda model: torch.ops.aten.relu.out(torch.ones(3, 3), out=model.weight.data),
    lambda model: torch._foreach_neg_([torch.ones(1), model.weight.data]),
    lambda model: model.weight.untyped_storage().fill_(0),
    lambda model: model.weight.data.numpy().fill(0),
    lambda model: dist.all_reduce(model.weight.data),
    lambda model: functional.batch_norm(torch.randn(4, 3), model.frozen, model.frozen, training=True),
    lambda model: setattr(model.weight, "data", model.weight.data * 2),
    lambda model: setattr(model.weight, "data", model.weight.data.T),
    lambda model: setattr(model, "weight", nn.Parameter(model.weight * 2)),
]


@case
def a_forward_pass_cannot_write():
    model, plain = pair(Writer)
    for write in WRITES:
        with pytest.raises((RuntimeError, ValueError), match=REFUSAL):
            model(write)
        assert_close((model(), values(model)), (plain(), values(plain)))
    with pytest.raises(RuntimeError, match=REFUSAL), torch.inference_mode():
        model(lambda model: setattr(model.weight, "data", model.weight.data.T))
    for each in model, plain:
        each().sum().backward()
    assert_close(gradients(model), gradients(plain))


@case
def nor_can_a_backward_pass_or_an_old_reference():
    torch.manual_seed(0)
    model = Writer()
    old, expected = model.weight, model().detach()
    old.register_hook(lambda _: model.weight.data[0].zero_())
    output = huddle.share(model)()
    with pytest.raises(RuntimeError, match=REFUSAL):
        old.data[0].zero_()
    with pytest.raises(RuntimeError, match=REFUSAL):
        output.sum().backward()
    assert_close(model(), expected)


@case
def a_compiled_graph_that_would_write_does_not_start():
    """Inductor's kernels go round the dispatcher."""

    def compiler(graph, inputs):
        return lambda *_: pytest.fail("the graph ran")

    backend = aot_autograd(fw_compiler=compiler, keep_inference_input_mutations=True)
    for write in WRITES[0], WRITES[3]:
        with pytest.raises(RuntimeError, match=REFUSAL), torch.no_grad():
            huddle.share(torch.compile(Writer(), backend=backend, fullgraph=True))(write)


@case
def what_only_looks_like_a_write_is_allowed():
    def reads(model):
        model.weight.data.new(2, 3).zero_()
        model.weight.data.clone().zero_().numpy().fill(1)
        model.weight.detach()[0].unsqueeze_(0)
        functional.batch_norm(torch.ones(4, 3), model.frozen, model.frozen)
        model.weight.data, kept = model.weight.data.sign(), model.weight.data
        model.weight.data = kept

    compare(lambda model: model(reads), Writer)
    assert torch.compile(lambda x: x.numpy() + x.data.sum().item(), backend="eager")(torch.ones(1)) == 2


@case
def a_programs_own_operator_can_be_defined_again():
    model, plain = pair(Writer)
    LIBRARY._destroy()
    with torch.library._scoped_library("test_share", "FRAGMENT") as library:
        library.define("step(Tensor x) -> Tensor")
        library.impl("step", torch.neg, "CPU")
        assert_close(model(lambda model: torch.ops.test_share.step(model.frozen)), plain())


def test_writes():
    run_cases(CASES, 2)
