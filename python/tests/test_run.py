"""Whole scripts that were written for torchrun, in interpreters of their own."""

import json
import sys

from launchers import HUDDLE, finish, huddle_run, run, start, torchrun

SUMS_TWICE = """
import os, sys, time, torch, torch.distributed as dist
assert dist.is_torchelastic_launched()
for method in None, f"tcp://{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}":
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", method, **({"rank": rank, "world_size": 2} if method else {}))
    x = torch.tensor([int(sys.argv[1]) + rank])
    dist.all_reduce(x)
    if os.environ["TORCHELASTIC_RESTART_COUNT"] != os.environ["TORCHELASTIC_MAX_RESTARTS"]:
        os.kill(os.getpid(), 9)
    print(x.item(), type(dist.group.WORLD.get_group_store()._underlying_non_prefix_store).__name__)
    if sys.argv[2:] == ["once"]:
        if dist.group.WORLD.name() == "gloo":
            os._exit(0)  # PyTorch 2.10 can hang in ending a Gloo group as Python exits.
        break
    dist.destroy_process_group()
    time.sleep(rank / 2)  # Rank 0 would find the address that rank 1 had in the first world.
"""


def test_jobs_meet_apart_at_once_after_a_restart_and_in_a_second_world():
    jobs = {
        "21 FileStore\n" * 4: start(*huddle_run(2, "-restarts", 1), "-c", SUMS_TWICE, 10),
        # Without huddle's plugin, rank 0 serves at the port that the launcher has kept.
        "41 TCPStore\n" * 2: start(*huddle_run(2), "-c", SUMS_TWICE, 20, "once", TORCH_DEVICE_BACKEND_AUTOLOAD=0),
    }
    assert [finish(job)[0] for job in jobs.values()] == list(jobs)


def test_torchrun_inside_huddle_run_keeps_its_own_store_and_job(tmp_path):
    (script := tmp_path / "script.py").write_text(SUMS_TWICE)
    trace = tmp_path / "trace.json"  # The ranks write it, although they exit with their group open.
    command = *huddle_run(1, python="env"), f"HUDDLE_TRACE={trace}", *torchrun(2)
    out = run(*command, script, 10, "once", HUDDLE_REPLACE_GLOO=1)
    assert out.count("21") == out.count("TCPStore") == 2
    assert {event["pid"] for event in json.loads(trace.read_text())["traceEvents"] if event["name"] == "allreduce"} == {
        0,
        1,
    }


OUTLIVES_RANK_0 = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
try:
    dist.barrier()
    if dist.get_rank() == 0:
        os.kill(os.getpid(), 9)
    dist.recv(torch.ones(1), 0)
except RuntimeError:
    rest = dist.new_group([1, 2], use_local_synchronization=True)
    x = torch.tensor([dist.get_rank()])
    dist.all_reduce(x, group=rest)
    print(x.item())
    os._exit(0)  # as above
"""


def test_the_store_outlives_rank_0():
    out, err = finish(start(*huddle_run(3, "-min", 2), "-c", OUTLIVES_RANK_0))
    assert out == "3\n3\n" and "rank 0 was killed by SIGKILL; carrying on" in err


def test_a_path_to_any_other_file_is_left_alone():
    script = "import torch.distributed as dist; print(type(next(dist.rendezvous('env://'))[0]).__name__)"
    place = {"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0}
    assert run(sys.executable, "-c", script, HUDDLE_STORE="/proc/self/fd/1", **place) == "TCPStore\n"


LEAVES_WORK_BEHIND = """
import os, subprocess, sys, huddle, torch, torch.distributed as dist
dist.init_process_group("huddle")
assert os.environ["HUDDLE_JOINED"].endswith(f"@{os.getpid()}")
other = dist.new_group()
if dist.get_rank() == 0:
    dist.all_reduce(huddle.empty(4321), async_op=True).get_future()
    dist.irecv(torch.ones(1), 1).get_future()
    dist.all_reduce(torch.ones(3).to_sparse(), group=other, async_op=True)
    dist.recv(torch.ones(1), 1, tag=1)
else:
    inspect = [sys.argv[1], "inspect", os.environ["HUDDLE_NAME"]]
    while "4321 float32" not in subprocess.run(inspect, capture_output=True, text=True).stdout:
        pass
    dist.send(torch.ones(1), 0, tag=1)
    try:
        dist.recv(torch.ones(1), 0)
    except dist.DistBackendError as error:
        print(error)
"""


def test_the_job_has_the_launchers_name_and_trace_and_exit_ends_its_calls(tmp_path):
    trace = tmp_path / "trace.json"
    assert "peer lost: rank 0" in run(*huddle_run(2, "-trace", trace), "-c", LEAVES_WORK_BEHIND, HUDDLE)
    calls = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    assert [call["pid"] for call in calls if "4321 float32" in call["args"]["text"]] == [0]
    assert {call["pid"] for call in calls} == {0, 1}


ASKS_FOR_GLOO = """
import sys, torch, torch.distributed as dist
assert "libhuddle" not in open("/proc/self/maps").read()
for backend in "cpu:gloo", "gloo", None:
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    assert backend is None or dist.get_backend() == backend
    torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))(torch.ones(1)).backward()
    print(dist.group.WORLD.name(), dist.new_group(backend="gloo").name())
    dist.destroy_process_group()
"""


def test_gloo_is_replaced_on_request():
    settings = {"HUDDLE_REPLACE_GLOO": 1}, {}, {"TORCH_DEVICE_BACKEND_AUTOLOAD": 0}
    replaced, installed, absent = (run(sys.executable, "-c", ASKS_FOR_GLOO, **env) for env in settings)
    assert replaced.split() == ["huddle"] * 6
    assert installed == absent


STARTS_A_HELPER_EARLY = """
import ctypes, importlib.util, os, subprocess, sys
library = ctypes.CDLL(os.path.dirname(importlib.util.find_spec("huddle").origin) + "/libhuddle.so")
library.huddle_size(None)  # It has finished loading.
assert ctypes.CDLL(None).getenv(b"HUDDLE_JOINED") == 0
sys.exit(subprocess.call([sys.argv[1], "doctor"], env=os.environ | {"HUDDLE_SELF_TEST": "1"}))  # That joins as a rank.
"""


def test_a_program_that_has_loaded_the_library_keeps_its_place_from_its_child():
    place = {"HUDDLE_NAME": "job", "HUDDLE_RANK": 1, "HUDDLE_SIZE": 2, "HUDDLE_TIMEOUT": 5}
    _, error = finish(start(sys.executable, "-c", STARTS_A_HELPER_EARLY, HUDDLE, **place), status=1)
    assert "rank 1's place under huddle belongs to the program that started this one" in error
