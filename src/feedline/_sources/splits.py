"""Choosing one split's files, and warning where several splits are read as one."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

from feedline._errors import DataError, printable, shortened
from feedline._log import announce, is_first_rank, warn
from feedline._sources.card import CARD, Configuration, configurations
from feedline._sources.split_names import KEYWORDS, Splits, grouped, share_a_split, splits_by_name, splits_in, words_in
from feedline._storage.paths import EVERYTHING, PathLike, Pattern, absolute, common_folder
from feedline._storage.remote.tree import Options
from feedline._storage.resolve import AnyWalk, new_walk, stores_of
from feedline._storage.walk import is_match

_SAVED_DICT = "dataset_dict.json"  # `save_to_disk` writes it beside a folder for each split.
_MOST_SHOWN = 12


class Layout:
    """The splits among the data files that `patterns` match.

    `paths` are those files. A card or the mark of `save_to_disk` among all `matches` counts if a folder was named.
    """

    def __init__(
        self, walk: AnyWalk, patterns: Sequence[Pattern], paths: Iterable[str], matches: Iterable[str]
    ) -> None:
        self._walk, self._root = walk, os.path.join(common_folder(patterns), "")
        self._origin = printable(str(patterns[0]) if len(patterns) == 1 else self._root)
        self._names = [path.removeprefix(self._root) for path in paths]
        self._is_folder = [pattern.parts for pattern in patterns] == [EVERYTHING]
        self._notes = {self._root + CARD, self._root + _SAVED_DICT}.intersection(matches if self._is_folder else ())

    def choose(self, split: str) -> list[str]:
        """The split's paths, in the order in which they were given."""
        _require_name(split)
        configs = self._configurations()
        chosen = self._from_card(configs, split) if configs else self._from_names(split)
        return [self._root + name for name in chosen]

    def warn_if_merged(self) -> None:
        """Ordinary files are called "test" or "train" too, so without a card most of them must be in a split."""
        if not is_first_rank():
            return
        splits = self._by_name()
        placed = set().union(*splits.values())
        is_ambiguous = sum(map(len, splits.values())) > len(placed)
        is_merged = 2 * len(placed) > len(self._names) and not (is_ambiguous and share_a_split(self._names))
        names = sorted(splits) if is_merged else []
        with suppress(DataError, OSError):  # Without split= nothing depends on the card, so it may be damaged.
            names = list(self._declared(self._configurations())) or names
        if len(names) > 1:
            example = next((name for name in names if "train" in name), names[0])
            warn(
                f"{self._origin}: holds the splits {_listing(names)}, which are read as one. "
                f'Pass split="{shortened(example)}" to choose one, or --split to a command. '
                "To read several, name them in a list of paths."
            )

    def _configurations(self) -> list[Configuration]:
        return configurations(self._walk.file(card)) if (card := self._root + CARD) in self._notes else []

    def _by_name(self) -> Splits:
        if self._root + _SAVED_DICT in self._notes:
            return grouped(self._names, lambda name: name.split("/")[:-1][:1])
        return splits_by_name(self._names)

    def _from_names(self, split: str) -> list[str]:
        named, own = self._by_name(), KEYWORDS.get(os.path.basename(self._root[:-1]))
        splits = named or {own or "train": self._names}
        chosen = self._one_of(splits, split)
        if not (named or own) and len(chosen) > 1:
            announce(
                f"{self._origin}: no name tells a split, so all {len(chosen):,} files are read as train. "
                "If some are not for training, name the others, and leave split= out."
            )
        placed = set().union(*splits.values())
        if others := [name for name in self._names if name not in placed]:
            announce(
                f"{self._origin}: left out {len(others):,} of {len(self._names):,} files, such as "
                f"{printable(others[0])}, whose names tell no split."
            )
        tops = [{name.partition("/")[0] for name in names if "/" in name} for names in (chosen, placed - set(chosen))]
        if self._is_folder and len(shared := sorted(tops[0] & tops[1])) > 1:
            announce(
                f"{self._origin}: the folders {_listing(shared)} each have a split {shortened(split)}, and all are "
                "read. If they are configurations, name the folder of one."
            )
        return chosen

    def _one_of(self, splits: Splits, split: str) -> list[str]:
        """A split, or those of its files that spell it as `split` does: "val" for val/ and not dev/."""
        known_as = split if split in splits else KEYWORDS.get(split, split)
        chosen = [name for name in splits.get(known_as, ()) if split == known_as or split in words_in(name)]
        if not chosen:
            raise _unknown(self._origin, split, sorted(splits))
        for other in sorted(splits.keys() - {known_as}):
            if both := set(chosen).intersection(splits[other]):
                raise DataError(
                    f"{self._origin}: {printable(min(both))} is named for both {known_as} and {other}.\n"
                    "Name a folder further down, or name the files and leave split= out."
                )
        return chosen

    def _declared(self, configs: list[Configuration]) -> dict[str, tuple[Configuration, str]]:
        """The default configuration's splits go by their own names, and the others' as in "en/train"."""
        default = next((config for config in configs if config.is_default), None)
        return {
            split if config is default else f"{config.name}/{split}": (config, split)
            for config in configs
            for split in config.globs or self._within(config.folder)
        }

    def _from_card(self, configs: list[Configuration], split: str) -> list[str]:
        declared = self._declared(configs)
        in_full = {f"{config.name}/{own}": (config, own) for config, own in declared.values()}
        if not (found := declared.get(split) or in_full.get(split)):
            raise _unknown(self._origin, split, list(declared))
        config, own = found
        if not config.globs:
            return [config.folder + name for name in self._one_of(self._within(config.folder), own)]
        chosen, present = set[str](), set(self._names)
        for glob in config.globs[own]:
            parts = tuple(glob.split("/"))
            if not (matches := [glob] if glob in present else [name for name in present if is_match(name, parts)]):
                raise DataError(
                    f"{self._origin}: {CARD} puts {shortened(glob)} in the split {shortened(split)}, and no file of "
                    "this format matches.\nDownload those files, or read them with the source for their format."
                )
            chosen.update(matches)
        if not chosen:
            raise DataError(f"{self._origin}: {CARD} gives the split {shortened(split)} no files.\nChoose another.")
        return [name for name in self._names if name in chosen]

    def _within(self, folder: str) -> Splits:
        names = [name.removeprefix(folder) for name in self._names if name.startswith(folder)]
        return splits_by_name(names) or {"train": names}


def split_folder(root: PathLike, split: str | None, options: Options, classes: object) -> PathLike:
    """The folder in `root` that holds this split's class folders, or `root` itself if there is no `split`."""
    if split is None:
        return root
    _require_name(split)
    stores = stores_of([root], options)
    folder = stores.urls[0] if stores else absolute(root)
    names = (walk := new_walk(stores)).subfolders(folder)
    fitting = [split] if split in names else [name for name in names if splits_in(name) == {split}]
    if len(fitting) != 1:
        raise _unknown(printable(folder), split, names)
    if classes is None:
        _warn_of_missing_classes(
            walk, folder, fitting[0], [name for name in names if name != fitting[0] and splits_in(name)]
        )
    return os.path.join(root, fitting[0])


def _warn_of_missing_classes(walk: AnyWalk, folder: str, chosen: str, splits: Iterable[str]) -> None:
    ours = set(walk.subfolders(os.path.join(folder, chosen)))
    for other in splits:
        theirs = set(walk.subfolders(os.path.join(folder, other)))
        if ours & theirs and (missing := theirs - ours):
            warn(
                f"{printable(os.path.join(folder, chosen))}: lacks the class {shortened(min(missing))!r}, which "
                f"{printable(other)} has, so the two may number their labels differently.\n"
                "Give every split the same classes=, such as train.source.classes."
            )
            return


def _require_name(split: object) -> None:
    if not isinstance(split, str):
        raise TypeError(f'split takes one name, as in split="train", not {split!r}.')


def _unknown(origin: str, split: str, names: Sequence[str]) -> DataError:
    remedy = f"Choose among {_listing(names)}." if names else "It has none, so leave split= out."
    return DataError(f'{origin}: has no split "{shortened(split)}".\n{remedy}')


def _listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_SHOWN:,} more" if len(names) > _MOST_SHOWN else ""
    return ", ".join(map(shortened, names[:_MOST_SHOWN])) + more
