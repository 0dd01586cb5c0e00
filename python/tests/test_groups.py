"""Making groups from groups, and going on after a death."""

import os
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from test_failures import die
from test_parallel import check_ddp
from torch.distributed import DistBackendError

import huddle
from harness import fork_ranks, run


def members(name, group=None):
    """Returns what each of the group's ranks calls itself."""
    names = torch.zeros((group or dist.group.WORLD).size(), dtype=torch.int64)
    (group or dist.group.WORLD)._allgather_base(names, torch.tensor([name])).wait()
    return names.tolist()


def check_split_group(rank):
    mine = [2, 0] if rank != 1 else [1]
    part = dist.group.WORLD.split_group(mine, group_name=f"part {mine}")
    assert members(rank, part) in (mine, sorted(mine)) and members(rank, part)[part.rank()] == rank
    assert members(rank, part.split_group([part.rank()], group_name=f"rank {rank}")) == [rank]
    assert members(rank) == [0, 1, 2]


def test_split_group():
    run(check_split_group, 3)


def test_merge_remote_group(tmp_path):
    def main(rank):
        alone = dist.group.WORLD.split_group([rank], group_name=f"rank {rank}")
        merged = alone.merge_remote_group(dist.FileStore(str(tmp_path / "store")), 2, timedelta(seconds=60), "both")
        names = members(rank, merged)
        assert sorted(names) == [0, 1] and names[merged.rank()] == rank

    run(main)


def test_groups_that_only_their_members_make():
    def main(rank):
        for pair in [0, 1], [2, 3], [0, 2], [1, 3]:
            if rank in pair:
                group = dist.new_group(pair, use_local_synchronization=True)
                assert members(rank, group) == pair
                dist.destroy_process_group(group)

    run(main, 4)


def test_groups_under_another_backends_world():
    def main(rank):
        whole, pair = dist.new_group(backend="huddle"), dist.new_group([0, 2], backend="huddle")
        assert members(rank, whole) == [0, 1, 2] and (rank == 1 or members(rank, pair) == [0, 2])

    run(main, 3, backend="gloo")


def test_a_second_world(tmp_path):
    def main(rank):
        for number in range(2):
            dist.destroy_process_group()
            dist.init_process_group("huddle", f"file://{tmp_path}/{number}", world_size=2, rank=1 - rank)
            assert members(rank) == members(rank, dist.new_group()) == [1, 0]

    run(main)


@pytest.mark.skipif(not hasattr(dist, "_reconfigure"), reason="PyTorch 2.10 lacks it")
@pytest.mark.parametrize("backend", ["gloo", "huddle"])
def test_reconfigure(tmp_path, backend):
    def main(rank):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = dist.FileStore(str(tmp_path / "store"))
        dist.init_process_group(backend, store=store, rank=rank, world_size=3, enable_reconfigure=True)
        for uuid, ranks in enumerate([[0, 1, 2], [2, 0]]):
            if rank not in ranks:
                store.wait([f"handle {uuid} {r}" for r in ranks])
                die()
            store.set(f"handle {uuid} {rank}", dist._get_reconfigure_handle())
            dist._reconfigure(uuid, [store.get(f"handle {uuid} {r}").decode() for r in ranks]).wait()
            assert members(rank) == ranks and dist.get_rank() == ranks.index(rank)
            dist.barrier()

    fork_ranks(main, 3, killed=[1])


@pytest.mark.parametrize("dead", [0, 2])
def test_survivors_shrink_the_world(dead):
    def main(rank):
        left = [r for r in range(4) if r != dead]
        trio = dist.new_group(left)
        assert huddle.lost_ranks() == []
        dist.barrier()
        if rank == dead:
            time.sleep(0.2)
            die()
        # One survivor finds the death. The others wait for that one, until it asks who is lost.
        with pytest.raises(DistBackendError, match=f"rank {dead}"):
            dist.recv(torch.ones(1), dead) if rank == 1 else dist.barrier(trio)
        assert huddle.lost_ranks() == huddle.lost_ranks() == [dead]
        dist.shrink_group(huddle.lost_ranks())
        assert members(rank) == left and dist.get_rank() == left.index(rank) and huddle.lost_ranks() == []
        assert dist.get_backend() == dist.group.WORLD.name() == "huddle"
        pair = dist.new_group([0, 2])
        assert dist.get_rank() == 1 or members(rank, pair) == left[::2]
        check_ddp(dist.get_rank())

    run(main, 4, killed=[dead])


def test_a_death_during_recovery_is_in_every_list():
    def main(rank):
        if rank == 3:
            die()
        with pytest.raises(DistBackendError, match="rank 3 has died"):
            dist.barrier()
        if rank == 1:
            time.sleep(0.3)
            die()
        assert huddle.lost_ranks() == [1, 3]
        dist.shrink_group([1, 3])
        assert members(rank) == [0, 2]

    run(main, 4, killed=[1, 3])


def test_lost_ranks_are_in_the_groups_numbering():
    def main(rank):
        group = dist.new_group([1, 2, 3])
        dist.barrier()
        if rank == 2:
            die()
        if rank:
            with pytest.raises(DistBackendError, match="global rank 2"):
                dist.barrier(group)
            assert huddle.lost_ranks(group) == [1]
            group = dist.shrink_group([1], group)
            assert members(rank, group) == dist.get_process_group_ranks(group) == [1, 3]

    run(main, 4, killed=[2])


def test_shrinking_leaves_out_a_live_rank():
    def main(rank):
        if rank == 1:
            with pytest.raises(DistBackendError, match=r"ranks? [02]"):
                dist.barrier()
        else:
            dist.shrink_group([1])
            assert members(rank) == [0, 2]

    run(main, 3)
