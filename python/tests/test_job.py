"""A program with many groups is one job, to traces and to the huddle command."""

import json
import os
import time
from collections import Counter

import torch
import torch.distributed as dist
from launchers import HUDDLE, finish, run, start
from torch.distributed.device_mesh import init_device_mesh

import harness


def own_job(report):
    """Returns the one job in which this process is a rank, of those that `huddle inspect -json` has printed."""
    [job] = [job for job in json.loads(report)["jobs"] if os.getpid() in [r.get("pid") for r in job.get("ranks", [])]]
    return job


def call_in_three_groups(rank):
    halves = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])]
    dist.all_reduce(torch.ones(101))
    for _ in range(2):
        dist.all_reduce(torch.ones(102 + rank % 2), group=halves[rank % 2])
    dist.broadcast(torch.ones(106), 2 + rank % 2, group=halves[rank % 2])
    if rank == 3:
        dist.send(torch.ones(104), 1, group=halves[1])
    if rank == 1:
        dist.recv(torch.ones(104), 3, group=halves[1])
        dist.destroy_process_group(halves[1])
    dist.broadcast(torch.ones(105), 2)


def test_a_trace_has_every_call_of_every_group_under_global_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("HUDDLE_TRACE", str(tmp_path / "trace.json"))
    harness.run(call_in_three_groups, 4)
    assert [path.name for path in tmp_path.iterdir()] == ["trace.json"]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    assert names == {rank: f"rank {rank}" for rank in range(4)}

    calls = [(event["pid"], event["args"]) for event in events if event["ph"] == "X"]
    ours = Counter((rank, call["op"], call["bytes"] // 4) for rank, call in calls if 101 <= call["bytes"] / 4 <= 105)
    expected = Counter({(3, "send", 104): 1, (1, "recv", 104): 1})
    for rank in range(4):
        expected += {(rank, "allreduce", 101): 1, (rank, "allreduce", 102 + rank % 2): 2, (rank, "broadcast", 105): 1}
    assert ours == expected
    texts = {call["op"]: call["text"] for _, call in calls if call["bytes"] == 4 * 104}
    assert texts["send"].startswith("send to rank 1") and texts["recv"].startswith("recv from rank 3")
    roots = {rank: call["text"].split("root ")[1] for rank, call in calls if call["bytes"] == 4 * 106}
    assert roots == {0: "2", 1: "3", 2: "2", 3: "3"}
    groups = [{call["group"] for _, call in calls if call["bytes"] == 4 * count} for count in (101, 102, 103)]
    assert [len(ids) for ids in groups] == [1, 1, 1] and len(set.union(*groups)) == 3


def step_on_a_mesh_while_watched(rank):
    mesh = init_device_mesh("cpu", (2, 2))

    def step(done):
        time.sleep(0.05 * (rank == 3))
        flag = torch.tensor([int(done)])
        for dimension in 0, 1:
            dist.all_reduce(flag, group=mesh.get_group(dimension))
        return flag.item() > 0

    step(False)
    if rank != 0:
        while not step(False):
            pass
        return
    job = own_job(run(HUDDLE, "inspect", "-json"))
    assert [r["rank"] for r in job["ranks"]] == [0, 1, 2, 3]
    members = [[member["rank"] for member in group["members"]] for group in job["groups"]]
    assert all(ranks in members for ranks in ([0, 1, 2, 3], [0, 1], [2, 3], [0, 2], [1, 3]))
    step(False)
    top = start(HUDDLE, "top", "-json", "-interval", "1.5s", job["name"])
    while not step(top.poll() is not None):
        pass
    [activity] = json.loads(finish(top)[0])["jobs"]
    assert activity.get("straggler") == 3, activity


def test_top_finds_the_straggler_of_a_mesh():
    harness.run(step_on_a_mesh_while_watched, 4)
