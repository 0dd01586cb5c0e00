"""Runs PyTorch's own tests of a backend on huddle.

    python tests/distributed_test.py [unittest's arguments]

WORLD_SIZE is 3 unless it is set. With BACKEND=gloo and HUDDLE_REPLACE_GLOO=1, it runs the larger
set that they have for Gloo, less those that expect Gloo's own words in an error or a log.
"""

import importlib.util
import logging
import multiprocessing
import os
import sys
import tempfile
import types
import unittest

os.environ.setdefault("BACKEND", "huddle")
os.environ.setdefault("WORLD_SIZE", "3")
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
os.environ["OMP_NUM_THREADS"] = "1"

# They take only a base class from this package, which PyTorch does not depend on.
if not importlib.util.find_spec("expecttest"):
    sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)

import torch._dynamo  # noqa: F401  Once, before the ranks are forked, is quicker.
from torch.testing._internal.common_distributed import DistTestCases

from huddle import _build

for feature in "ddp", "subgroup", "plugin":
    DistTestCases.backend_feature[feature].add("huddle")

from torch.testing._internal.distributed import distributed_test as suite  # noqa: E402

logging.getLogger(suite.MultiProcessTestCase.__module__).setLevel(logging.WARNING)

GLOOS_WORDS = (
    "test_barrier_timeout_full_group",
    "test_ddp_logging_data_cpu",
    "test_monitored_barrier_gloo",
    "test_monitored_barrier_gloo_rank_0_timeout",
    "test_monitored_barrier_gloo_subgroup",
)


class Test(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    def setUp(self) -> None:
        if suite.BACKEND == "gloo" and self._testMethodName in GLOOS_WORDS:
            self.skipTest("expects Gloo's words")
        super().setUp()
        self._start_processes(multiprocessing.get_context("fork").Process)


if __name__ == "__main__":
    _build.build(_build.cache())  # The tests' clocks are not to run meanwhile.
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TEMP_DIR"] = tempfile.tempdir = folder  # Each test leaves its store's file there.
        unittest.main()
