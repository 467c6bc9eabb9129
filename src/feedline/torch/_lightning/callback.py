"""The callback that ties a Trainer's feedline loaders to it. Other loaders are left as they are."""

from contextlib import ExitStack
from functools import cache
from importlib import import_module
from typing import Any

from feedline._extras import require
from feedline._loader.loader import fresh_copy, runner_of
from feedline._loader.shard import Shard
from feedline._loader.skipping import copied_by_trainer
from feedline._ranks import Collective
from feedline.torch._lightning import private
from feedline.torch._lightning.loops import Evaluation, Saved, Training
from feedline.torch._loader import Loader
from feedline.torch._ranks import shard_in

_KEY = "feedline"


class Hooks:
    """Wraps the strategy's `process_dataloader`, the only hook that sees every loader before its length is read.

    Positions go under a key of their own, since Lightning leaves a loader's state unloaded at an epoch's end, and
    after `estimated_stepping_batches`.
    """

    package: str

    def __init__(self) -> None:
        self._saved: list[Saved] = []
        """A checkpoint's positions, one for each training loader. Each loader removes its own when it resumes."""
        self._undo = ExitStack()

    def __reduce__(self) -> tuple[Any, ...]:
        return callback_for, (self.package,)

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        strategy = trainer.strategy
        process = strategy.process_dataloader
        strategy.process_dataloader = lambda loader: process(self._tied(trainer, loader))
        self._undo.callback(setattr, strategy, "process_dataloader", process)
        self._saved = []

    def teardown(self, *_: Any, **__: Any) -> None:
        self._undo.close()

    on_exception = teardown

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        loaders = [loader for loader in private.train_loaders(trainer) if isinstance(loader, Training)]
        if saved := self._saved or [position for loader in loaders if (position := loader.save())]:
            checkpoint[_KEY] = list(saved)

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        self._saved[:] = checkpoint.get(_KEY, [])
        if self._saved:
            private.recount(checkpoint, self._saved[0]["accumulate"], trainer.accumulate_grad_batches)

    def _tied(self, trainer: Any, given: Any) -> Any:
        if not isinstance(given, Loader):
            return given
        require(self.package, "lightning", self.package.partition(".")[0])
        loader = fresh_copy(given)  # The user's loader may also serve another stage, or a Trainer with other ranks.
        replicas = trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
        shard, device = Shard(replicas["rank"], replicas["num_replicas"]), trainer.strategy.root_device
        runner_of(loader).bind(shard=shard, ranks=_data_parallel_group(trainer.strategy), device=device)
        self._undo.callback(loader.close)
        if not trainer.training:
            return Evaluation(loader)
        self._undo.enter_context(copied_by_trainer(runner_of(given), "trainer.train_dataloader.skip()"))
        return Training(loader, trainer, self._saved)


def _data_parallel_group(strategy: Any) -> Collective | None:
    """That of a `ModelParallelStrategy`. Under the others, every rank is a replica."""
    mesh = getattr(strategy, "device_mesh", None)
    if mesh is None or "data_parallel" not in (mesh.mesh_dim_names or ()):
        return None
    return shard_in(mesh["data_parallel"])[1]


def callback_for(package: str) -> Hooks:
    return _callback_class(package)()


@cache
def _callback_class(package: str) -> type[Hooks]:
    return type("Feedline", (Hooks, import_module(package).Callback), {"package": package})
