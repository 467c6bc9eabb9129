"""Warns where a folder's files are not its table's rows, since a log or a commit marker says which files count."""

import json
import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from feedline._errors import DataError, printable
from feedline._log import is_first_rank, warn
from feedline._storage.paths import Pattern
from feedline._storage.resolve import AnyWalk

_MOST_TABLES, _MOST_COMMITS, _MOST_BYTES = 100, 100, 16 << 20
_PARTITIONS = re.compile(r"(?:/[^/=]+=[^/]*)+$")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_TRANSACTION = re.compile(r"-tid-([0-9]+)-")
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OSError)

_UNKNOWN = "its log is not followed, so removed and uncommitted rows may be read too"
_FROM_SPARK = "Pass the files that spark.read.load(path).inputFiles() lists."
_REWRITE = "Export the table to plain Parquet files."


def warn_of_logs(walk: AnyWalk, patterns: Sequence[Pattern], paths: Sequence[str]) -> None:
    """Warns of the first table that the sorted `paths` may misrepresent. Files named one by one are taken as meant."""
    if not (paths and is_first_rank()):
        return
    for table in {above for base, parts in patterns if parts and (above := _table_above(base, paths[0])) != base}:
        with suppress(DataError):  # Reading may be allowed where listing is not.
            walk.subfolders(table)  # The walk notes the markers that it passes.
    # Databricks leaves markers for each job, and one check covers them all.
    markers = {re.sub(r"_(?:started|committed)_[0-9]+$", "_started", marker) for marker in walk.markers}
    for marker in sorted(markers)[:_MOST_TABLES]:
        table, name = os.path.split(marker)
        below = paths[bisect_left(paths, f"{table}/") : bisect_left(paths, f"{table}0")]  # "0" follows "/".
        files = [path[len(table) + 1 :] for path in below]
        if all(file.startswith(f"{name}/") for file in files):  # No file of the table, or the log itself is the data.
            continue
        if problem := _CHECKS[name](walk, table, files):
            warn(f"{printable(table)}: {problem}")
            return


def _table_above(folder: str, example: str) -> str:
    """Where the log would be, if `folder` is a partition or Iceberg's data folder."""
    table = _PARTITIONS.sub("", folder)
    if table.endswith("/data") and _UUID.search(os.path.basename(example)):
        table = table.removesuffix("/data")
    return table


def _delta(walk: AnyWalk, table: str, files: list[str]) -> str | None:
    remedy = "For the live rows, pass deltalake.DeltaTable(path).file_uris() as the paths."
    try:
        live = _replayed(walk, list(walk.matches(f"{table}/_delta_log", ("[0-9]" * 20 + ".json",))))
    except _UNREADABLE:
        return f"a Delta table, and {_UNKNOWN}. {remedy}"
    if any(live.get(file) for file in files):
        return f"a Delta table with deletion vectors, and the rows that they delete are read too. {_REWRITE}"
    stale = [file for file in files if file not in live]
    return f"a Delta table, and {_not_in_it(stale, files)}. {remedy}" if stale else None


def _replayed(walk: AnyWalk, commits: list[str]) -> dict[str, bool]:
    """A Delta table's live files, and whether each has a deletion vector. Raises unless the log is whole and short."""
    if not commits or int(os.path.basename(commits[-1]).removesuffix(".json")) != len(commits) - 1:
        raise ValueError
    _require_short(walk, commits)
    live: dict[str, bool] = {}
    for text in _contents(walk, commits):
        actions = [json.loads(line) for line in text.splitlines() if line.strip()]
        # A commit's actions have no order, and one that attaches a deletion vector both removes and adds its file.
        for removed in _all_of("remove", actions):
            live.pop(unquote(removed["path"]), None)
        live |= {unquote(added["path"]): bool(added.get("deletionVector")) for added in _all_of("add", actions)}
    return live


def _all_of(kind: str, actions: list[Any]) -> Iterator[Any]:
    return (action[kind] for action in actions if action.get(kind))


def _iceberg(walk: AnyWalk, table: str, files: list[str]) -> str | None:
    with suppress(DataError):  # Anything may be called "metadata".
        if any(walk.matches(f"{table}/metadata", ("*.metadata.json*",))):
            return (
                f"an Iceberg table, and {_UNKNOWN}. Pass [task.file.file_path for task in table.scan().plan_files()] "
                "from PyIceberg as the paths, or export the table if a task has delete_files."
            )
    return None


def _databricks(walk: AnyWalk, table: str, files: list[str]) -> str | None:
    """`_started_N` begins a job's files, which have N in their names. `_committed_N` ends it, and may remove others."""
    everywhere = [marker for marker in walk.markers if os.path.basename(marker).startswith("_committed_")]
    commits = sorted(marker for marker in everywhere if os.path.dirname(marker) == table)
    try:
        _require_short(walk, everywhere)  # Each partition has its own.
        removed = {name for text in _contents(walk, commits) for name in json.loads(text or "{}").get("removed", ())}
    except _UNREADABLE:
        return f"written by Spark with commit markers, and {_UNKNOWN}. {_FROM_SPARK}"

    def is_unfinished(file: str) -> bool:
        return any(
            f"{table}/_started_{job}" in walk.markers and f"{table}/_committed_{job}" not in walk.markers
            for job in _TRANSACTION.findall(file)
        )

    stale = [file for file in files if file in removed or is_unfinished(file)]
    return f"written by Spark with commit markers, and {_not_in_it(stale, files)}. {_FROM_SPARK}" if stale else None


def _require_short(walk: AnyWalk, commits: list[str]) -> None:
    if len(commits) > _MOST_COMMITS or sum(map(walk.size, commits)) > _MOST_BYTES:
        raise ValueError


def _contents(walk: AnyWalk, paths: list[str]) -> Iterator[bytes]:
    return (b"".join(walk.file(path).chunks()) for path in paths)


def _not_in_it(stale: list[str], files: list[str]) -> str:
    share = f"{len(stale):,} of the {len(files):,} files that are read"
    return f"it has removed, or never committed, {share}, such as {printable(stale[0])}"


_CHECKS: dict[str, Callable[[AnyWalk, str, list[str]], str | None]] = {
    "_delta_log": _delta,
    "metadata": _iceberg,
    "_started": _databricks,
    ".hoodie": lambda *_: f"a Hudi table, and {_UNKNOWN}. {_REWRITE}",
    "_spark_metadata": lambda *_: f"the output of a Spark stream, and {_UNKNOWN}. {_FROM_SPARK}",
    "_temporary": lambda *_: (
        "holds _temporary, so the job that writes it is running or has failed, and rows may be missing. "
        "Let the job finish, or remove _temporary if the data is whole."
    ),
}
