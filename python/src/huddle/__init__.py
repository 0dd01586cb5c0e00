"""A torch.distributed backend for CPU ranks that share a machine.

Installing the package is enough for ``torch.distributed.init_process_group("huddle")``.
Import it for shared models and memory, recovery and statistics.
"""

import torch  # noqa: F401  It goes first, because it imports the modules below as its plugin.

from huddle._groups import lost_ranks
from huddle._memory import empty, shared_empty
from huddle._share import share
from huddle._stats import Stats, stats

__all__ = ["Stats", "empty", "lost_ranks", "share", "shared_empty", "stats"]
