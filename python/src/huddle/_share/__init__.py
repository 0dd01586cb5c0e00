"""The entry to training with one copy of a model. The rest is imported at first use, because DTensor is slow to load.

Each of these modules imports only those below it:

    model      puts the parts together
    check      refuses what cannot be shared, on every rank
    updates    optimizers' steps and load_state_dict
    autograd   backward(inputs=...) and grad
    draws      random numbers for a DTensor
    dtensor    what DTensor lacks, or gets wrong without an error
    passes     forward and backward passes
    gradients  averages gradients, while the backward pass runs
    buffers    copies rank 0's buffers
    window     the weights, and when they may be read and written
    read_only  a tensor that refuses writes
    rows       a tensor that reports a write before it happens
    meeting    the collective in which ranks say what they are about to do
"""

from __future__ import annotations

from typing import TypeVar

import torch.distributed as dist
from torch import nn

Model = TypeVar("Model", bound=nn.Module)


def share(model: Model, group: dist.ProcessGroup | None = None) -> Model:
    """Makes the group's ranks train one copy of a model, in place of DistributedDataParallel.

    Every rank calls it, and then makes its optimizer. It changes the model and returns it, with a
    method no_sync. Rank 0's values win, so the other ranks can build theirs on the meta device.

    Outside the forward and backward passes, each parameter is a DTensor of which this rank holds
    some rows, as under fully_shard. Within them, it is the whole tensor, in shared memory.

    If a rank's model cannot be shared, or the models differ, or the group spans hosts, every rank
    raises DistBackendError and no model has changed.
    """
    from huddle._share.model import convert

    convert(model, group)
    return model
