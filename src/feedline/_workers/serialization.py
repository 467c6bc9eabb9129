"""Pickling a function for another process, and its results and exceptions for the way back.

These bytes pass between a job's own processes, and are never stored.
"""

from __future__ import annotations

import importlib
import io
import mmap
import pickle
import sys
import traceback
import types
import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from feedline._log import warn
from feedline._workers.own_generators import FunctionHolder, is_generator
from feedline._workers.pool import Function, NotPicklable

OutOfBand = Callable[[pickle.PickleBuffer], bool]
"""Pickle's `buffer_callback`: keeps an array's memory aside, or returns True to leave it in the pickle."""

_GLOBAL_GENERATORS = {"random": "_inst", "numpy.random.mtrand": "_rand", "torch": "default_generator"}

_sent_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()


class Serialized(NamedTuple):
    data: bytes
    modules: frozenset[str]
    """The modules that unpickling imports."""
    class_keys: dict[int, int]
    """The keys of the classes sent with the function. With them, `dumps` refers to a class instead of copying it."""


class WorkerTraceback(Exception):
    """Shows, as an exception's cause, where in a worker it was raised."""


def setting_aside(arrays: list[NDArray[np.uint8]], least: int = 0) -> OutOfBand:
    """Keeps each array of at least `least` bytes out of a pickle, and appends a view of its bytes to `arrays`."""

    def is_left_in(buffer: pickle.PickleBuffer) -> bool:
        if (memory := buffer.raw()).nbytes >= least:
            arrays.append(np.frombuffer(memory, np.uint8))
        return memory.nbytes < least

    return is_left_in


def serialize(function: Function, out_of_band: OutOfBand | None = None) -> Serialized:
    """Pickles a function. Lambdas, closures and what `__main__` defines go by value, so no worker runs the script."""
    file = io.BytesIO()
    with ExitStack() as by_value:
        pickler = _FunctionPickler(file, out_of_band, by_value)
        try:
            pickler.dump(function)
            pickler.dump(pickler.classes.copy())
        except Exception as error:
            raise NotPicklable(
                f"The pipeline cannot be sent to worker processes: {error}.\n"
                "Open files, locks and connections at first use, not before; or, if it is safe on threads, pass "
                'executor="thread".'
            ) from error
    for warning in pickler.warnings:
        warn(warning)
    _sent_classes.update(pickler.classes)
    return Serialized(file.getvalue(), frozenset(pickler.modules), {key: key for key in pickler.classes})


def is_picklable(value: Any) -> bool:
    try:
        serialize(value, setting_aside([]))
    except NotPicklable:
        return False
    return True


def dumps(value: Any, class_keys: dict[int, int], out_of_band: OutOfBand | None = None) -> bytes:
    """Pickles a task or result. `class_keys` maps the `id` of each class that both processes have to a shared key."""
    file = io.BytesIO()
    _ResultPickler(file, out_of_band, class_keys).dump(value)
    return file.getvalue()


def load_result(data: Any, buffers: Iterable[Any] = ()) -> Any:
    """Unpickles a worker's reply. Returns the task's result, or raises the task's exception."""
    result = pickle.loads(data, buffers=buffers)
    if isinstance(result, Failure):
        raise result.exception()
    return result


class LoadedFunction:
    """An unpickled function in a worker, with the classes that were sent with it."""

    def __init__(self, data: bytes | memoryview, buffers: Iterable[Any] = ()) -> None:
        unpickler = pickle.Unpickler(io.BytesIO(data), buffers=buffers)
        self.function: Function = unpickler.load()
        self._classes: dict[int, type] = unpickler.load()
        self._keys = {id(cls): key for key, cls in self._classes.items()}

    def dumps(self, result: Any, out_of_band: OutOfBand | None = None) -> bytes:
        return dumps(result, self._keys, out_of_band)

    def register_classes(self) -> None:
        """Lets this process load tasks that name the function's classes."""
        _sent_classes.update(self._classes)


class Failure(NamedTuple):
    """A worker's exception, or a function that rebuilds it, and the traceback as text."""

    error: BaseException | Callable[[], BaseException]
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        """A failure that is sure to unpickle, whatever the exception's constructor takes and its attributes hold."""
        with suppress(Exception):
            copy = pickle.loads(cloudpickle.dumps(error))
            if type(copy) is type(error) and str(copy) == str(error):
                return cls(error, _traceback_of(error))
        arguments = tuple(value if _pickles(value) else repr(value) for value in error.args)
        attributes = {name: value for name, value in vars(error).items() if _pickles(value)}
        kind = next(kind for kind in type(error).__mro__ if _pickles(kind))
        return cls(partial(_rebuild_exception, kind, arguments, attributes), _traceback_of(error))

    @classmethod
    def to_load(cls, error: BaseException) -> Failure:
        remedy = 'Make its modules importable from sys.path, or pass executor="thread".'
        return cls(RuntimeError(f"A worker could not load the pipeline: {error!r}.\n{remedy}"), _traceback_of(error))

    def exception(self) -> BaseException:
        error = self.error if isinstance(self.error, BaseException) else self.error()
        error.__cause__ = WorkerTraceback(f"\n{self.traceback}")
        return error


class _ArrayPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Lets tensors and bfloat16 arrays be pickled out of band, as NumPy's own arrays are."""

    def __init__(self, file: io.BytesIO, out_of_band: OutOfBand | None) -> None:
        super().__init__(file, protocol=5, buffer_callback=out_of_band)

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype.name == "bfloat16":
            return np.ndarray.view, (value.view(np.uint16), value.dtype)
        torch = sys.modules.get("torch")
        if torch is not None and type(value) is torch.Tensor:
            with suppress(TypeError, RuntimeError):  # torch itself pickles a tensor that NumPy cannot view.
                return _tensor, (value.numpy(),)
        return super().reducer_override(value)


class _FunctionPickler(_ArrayPickler):
    def __init__(self, file: io.BytesIO, out_of_band: OutOfBand | None, by_value: ExitStack) -> None:
        super().__init__(file, out_of_band)
        self.classes: dict[int, type] = {}
        self.modules: set[str] = set()
        self.warnings: set[str] = set()
        self._holder: FunctionHolder | None = None
        self._by_value = by_value
        self._generators = {id(_global_generator(home)): home for home in _GLOBAL_GENERATORS if home in sys.modules}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and (mapping := _mapping_of(value)):
            return _map_array, mapping
        # `from random import randint` binds a method of the generator, and a copied generator would never be seeded.
        if (home := self._generators.get(id(value))) is not None:
            self.modules.add(home)
            return _global_generator, (home,)
        if isinstance(value, FunctionHolder):
            self._holder = value
        elif self._holder and is_generator(value) and (warning := self._holder.copied_generator_warning()):
            self.warnings.add(warning)
        if isinstance(value, type):
            self.classes[id(value)] = value
        if isinstance(value, type | types.FunctionType | types.ModuleType):
            self._note_module(value.__name__ if isinstance(value, types.ModuleType) else value.__module__)
        return super().reducer_override(value)

    def _note_module(self, name: str | None) -> None:
        if name is None or name == "__main__" or name not in sys.modules:
            return
        package = name.partition(".")[0]
        if _is_importable(package, tuple(sys.path)):
            self.modules.add(name)
        elif name not in cloudpickle.list_registry_pickle_by_value():  # Loaded from a path, as configs and tests are.
            cloudpickle.register_pickle_by_value(sys.modules[name])
            self._by_value.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])


class _ResultPickler(_ArrayPickler):
    def __init__(self, file: io.BytesIO, out_of_band: OutOfBand | None, keys: dict[int, int]) -> None:
        super().__init__(file, out_of_band)
        self._keys = keys

    def reducer_override(self, value: Any) -> Any:
        # Sent back by value, a class of the user's script would have its methods overwritten by copies.
        if isinstance(value, type) and id(value) in self._keys and value.__module__ != "builtins":
            return _sent_class, (self._keys[id(value)],)
        return super().reducer_override(value)


@cache
def _is_importable(package: str, path: tuple[str, ...]) -> bool:
    """Whether a new process could import the package. `path` is passed only to key the cache."""
    return any(finder.find_spec(package, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))


def _mapping_of(array: NDArray[Any]) -> tuple[Any, ...] | None:
    """`_map_array`'s arguments for a view of a `numpy.memmap`, which pickle would otherwise copy whole."""
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    if not (isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap) and root.filename and array.size):
        return None
    if root.mode == "c":
        return None
    offset = root.offset + array.ctypes.data - root.ctypes.data
    return root.filename, "r" if root.mode == "r" else "r+", array.shape, array.dtype, offset, array.strides


def _map_array(path: str, mode: Any, shape: Any, dtype: Any, offset: int, strides: Any) -> NDArray[Any]:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, mode), offset, strides)


def _global_generator(home: str) -> Any:
    return getattr(importlib.import_module(home), _GLOBAL_GENERATORS[home])


def _tensor(array: NDArray[Any]) -> Any:
    return __import__("torch").from_numpy(array)


def _sent_class(key: int) -> type:
    return _sent_classes[key]


def _rebuild_exception(cls: type[BaseException], arguments: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    error = cls.__new__(cls)
    error.args = arguments
    vars(error).update(attributes)
    return error


def _pickles(value: Any) -> bool:
    try:
        pickle.loads(cloudpickle.dumps(value))
    except Exception:
        return False
    return True


def _traceback_of(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))
