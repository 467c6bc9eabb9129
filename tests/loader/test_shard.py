import subprocess
import sys

import pytest

import feedline as fl

DATA = fl.sequence(range(8)).batch(8)


@pytest.fixture
def launch(monkeypatch):
    def set_environment(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_environment


@pytest.mark.parametrize(
    "variables",
    [
        {"RANK": 2, "WORLD_SIZE": 4, "LOCAL_RANK": 0},
        {"SLURM_PROCID": 2, "SLURM_NTASKS": 4},
        {"SLURM_PROCID": 2, "SLURM_NTASKS": 8, "SLURM_STEP_NUM_TASKS": 4},
        {"OMPI_COMM_WORLD_RANK": 2, "OMPI_COMM_WORLD_SIZE": 4},
        {"RANK": 2, "WORLD_SIZE": 4, "SLURM_PROCID": 0, "SLURM_NTASKS": 2},
    ],
)
def test_the_shard_is_found_at_first_use(launch, variables):
    loader = fl.Loader(DATA)
    assert len(loader) == 1
    launch(**variables)
    assert next(iter(loader)).tolist() == [4, 5]


@pytest.mark.parametrize("variables", [{"WORLD_SIZE": 4}, {"LOCAL_RANK": 1}, {"RANK": 3}, {"RANK": "x"}])
def test_half_an_environment_is_not_taken_for_one_rank(launch, variables):
    launch(**variables)
    with pytest.raises(RuntimeError, match="shard="):
        next(iter(fl.Loader(DATA)))


def test_a_batch_script_without_srun_is_warned(launch):
    launch(SLURM_JOB_ID=1, SLURM_PROCID=0, SLURM_NTASKS=4)
    with pytest.warns(UserWarning, match="srun did not start it"):
        assert fl.Loader(DATA).shard == fl.Shard(0, 4)


def test_a_shard_past_its_count_is_refused():
    with pytest.raises(ValueError, match="below its count"):
        fl.Shard(2, 2)


def test_the_numpy_loader_never_imports_torch():
    code = "import sys, feedline as fl; list(fl.Loader(fl.sequence(range(4)).batch(2))); print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60).stdout.strip() == b"False"
