"""A rank's share of the cores and the memory, where no process group can be asked."""

import os

import pytest

import feedline as fl
from feedline._workers import machine

GIB = 1 << 30
NODE = 128


@pytest.fixture
def node(monkeypatch, tmp_path):
    """Makes this process a rank on a machine of 128 cores, and returns the workers that its loader starts."""

    def workers(ours=NODE, launchers=NODE, cgroup="0::/", files=None, **variables):
        monkeypatch.setattr(os, "cpu_count", lambda: NODE)
        monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(launchers if process else ours))
        for name, text in {"own": cgroup, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        with fl.Loader(fl.sequence(range(4)).batch(2), shard=(0, 1), executor="thread") as loader:
            next(iter(loader))
            return loader.stats().workers

    return workers


def slurm(tasks, cores, **more):
    return {"SLURM_PROCID": 0, "SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_CPUS_ON_NODE": cores, **more}


@pytest.mark.parametrize(
    ("setting", "share"),
    [
        pytest.param({"ours": 6, "launchers": 6}, 6, id="alone"),
        pytest.param({"LOCAL_WORLD_SIZE": 8}, 16, id="torchrun"),
        pytest.param({"LOCAL_WORLD_SIZE": 8, "ours": 16}, 16, id="torchrun, each rank bound"),
        pytest.param({"LOCAL_WORLD_SIZE": 8, "ours": 64}, 16, id="torchrun, four ranks bound to each socket"),
        pytest.param({"LOCAL_WORLD_SIZE": 4, "ours": 32, "launchers": 32}, 8, id="torchrun under taskset"),
        pytest.param({"LOCAL_WORLD_SIZE": 8, "ours": 32, "launchers": 32} | slurm(1, 32), 4, id="srun torchrun"),
        pytest.param({"OMPI_COMM_WORLD_LOCAL_SIZE": 4, "ours": 8}, 8, id="mpirun"),
        pytest.param({"ours": 32} | slurm(4, 32), 8, id="srun, tasks that share their cores"),
        pytest.param({"ours": 8} | slurm("4(x2)", 32), 8, id="srun, each task bound"),
        pytest.param({"ours": 32} | slurm("8(x2),4", 32, SLURM_NODEID=2), 8, id="srun, a node with fewer tasks"),
    ],
)
def test_ranks_share_the_cores(node, setting, share):
    assert node(**setting) == share


@pytest.mark.parametrize(
    ("cgroup", "files"),
    [
        ("0::/", {"memory.max": GIB, "cpu.max": "800000 100000"}),
        (
            "0::/slurm/job_7/step_0/task_1",
            {
                "slurm/memory.max": 9 * GIB,
                "slurm/job_7/memory.max": GIB,
                "slurm/job_7/cpu.max": "max 100000",
                "slurm/job_7/step_0/cpu.max": "750000 100000",
                "slurm/job_7/step_0/task_1/memory.max": "max",
                "slurm/job_8/memory.max": 1,
            },
        ),
        (
            "5:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm/job_7\n1:name=systemd:/other",
            {
                "memory/memory.limit_in_bytes": 9223372036854771712,
                "memory/slurm/job_7/memory.limit_in_bytes": GIB,
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
                "cpu/slurm/job_7/cpu.cfs_quota_us": 800000,
                "cpu/slurm/job_7/cpu.cfs_period_us": 100000,
            },
        ),
    ],
    ids=["container", "nested, version 2", "nested, version 1"],
)
def test_ranks_share_the_tightest_limits_of_their_cgroups(node, cgroup, files):
    assert node(cgroup=cgroup, files=files, LOCAL_WORLD_SIZE=4) == 2
    assert machine.memory_per_rank() == GIB // 4
