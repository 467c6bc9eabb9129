"""The data options of `SFTConfig` and `DPOConfig`, each turned into feedline's operations or refused."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from transformers import ProcessorMixin
from trl import prepare_multimodal_messages
from trl.trainer.dpo_trainer import DataCollatorForPreference
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

from feedline._arguments import whole_number
from feedline._errors import DataError
from feedline._indexed.mix import Mix
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.pipeline import Pipeline, program_of
from feedline._text.finetuning import PACKED, Preferences, Record, Supervised, Template, has_labels, has_room
from feedline._text.pad import Pad
from feedline._text.roles import IGNORED, LOSS_MASKS
from feedline._text.rows import PackMode
from feedline.hf._private import model_inputs
from feedline.hf._releases import parallel_size
from feedline.trl._data import Collate, Given, Prepared, filtered, refuse
from feedline.trl._tokenizing import tokenized

_PACK_MODES: dict[str, PackMode] = {"bfd": "whole", "bfd_split": "whole", "wrapped": "split"}
_OWN_BATCHES = "batches that your own collate= or map() makes"
_TURN_OFF = "Set each to None or False, or leave the batches to the trainer."
_PLAIN_ATTENTION = {"full_attention", "sliding_attention"}


def supervised(trainer: Any, given: Given, formatting_func: Callable[[Record], str] | None, training: bool) -> Prepared:
    args, first = trainer.args, given.first
    packing = args.packing if training or args.eval_packing is None else args.eval_packing
    packs = {"packing" if packing == args.packing else "eval_packing": packing}
    shuffles = {"shuffle_dataset": args.shuffle_dataset and training}
    masks = {"completion_only_loss": args.completion_only_loss, "assistant_only_loss": args.assistant_only_loss}
    reads_text = {"formatting_func": formatting_func, "dataset_text_field": args.dataset_text_field != "text"}
    skips = (args.dataset_kwargs or {}).get("skip_prepare_dataset", False)

    if given.makes_batches:
        collates = _collating_options(trainer, DataCollatorForLanguageModeling)
        limits = {"max_length": args.max_length and not skips}
        refuse(_OWN_BATCHES, _TURN_OFF, **limits, **packs, **shuffles, **masks, **reads_text, **collates)
        return Prepared(given.data, None)

    is_packed = bool(first.keys() & PACKED)
    collate = _collate(trainer, _language_collator(trainer, given, packing or "position_ids" in first))
    if skips:
        remedy = "Set each to None or False, or leave skip_prepare_dataset out."
        refuse("data that is not prepared", remedy, **packs, **shuffles, **masks, **reads_text)
        if "labels" not in first and isinstance(trainer.data_collator, DataCollatorForLanguageModeling):
            remedy = "Give the records labels, or leave skip_prepare_dataset out."
            refuse("data that is not prepared", remedy, **{name: name in first for name in LOSS_MASKS})
        return Prepared(given.over(None), collate)

    if "input_ids" in first:
        refuse("records that are tokenised already", "Leave it out.", formatting_func=formatting_func)
    if not first.keys() & {"prompt", "completion_mask", "labels"}:
        remedy = "Leave it None, which decides for each record."
        refuse("records with no prompt or completion_mask", remedy, completion_only_loss=args.completion_only_loss)
    if is_packed:
        too_long = {"max_length": args.max_length and args.max_length < len(first["input_ids"])}
        refuse("rows that are packed already", "Set each to None or False.", **packs, **too_long)
    if args.completion_only_loss is False and first.keys() >= {"position_ids", "labels", "completion_mask"}:
        raise ValueError(
            "completion_only_loss=False cannot be applied to rows that pack() has labelled by a completion_mask.\n"
            "Drop that field with select() before pack()."
        )

    options = args.dataset_text_field, formatting_func, args.completion_only_loss, args.assistant_only_loss
    prepare = Supervised(_template(trainer, trainer.chat_template), *options, _truncation(args, packing))
    if given.is_sorted:
        refuse(
            "token batches or group_by=",
            "Turn it off, and call shuffle() or pack() on the records.",
            **packs,
            **shuffles,
        )
        return Prepared(given.over(None), lambda records: collate(list(map(prepare, records))))

    records = tokenized(given.records, prepare)
    # Plain text always has labels, so it needs no pass to find the records that have none.
    may_lack_labels = args.assistant_only_loss or first.keys() & {"prompt", "input_ids"}
    if may_lack_labels and args.max_length and not (packing or is_packed):
        records = filtered(records, has_labels)
    if shuffles["shuffle_dataset"]:
        records = _shuffled(records, args.seed)
    if packing:
        records = records.select("input_ids", "labels").pack(args.max_length, _PACK_MODES[args.packing_strategy])
    return Prepared(given.over(records), collate)


def preferences(trainer: Any, given: Given) -> Prepared:
    args = trainer.args
    if given.makes_batches:
        refuse(
            _OWN_BATCHES,
            _TURN_OFF,
            max_length=args.max_length,
            **_collating_options(trainer, DataCollatorForPreference),
        )
        return Prepared(given.data, None)
    if given.collation is not None or given.is_sorted:
        raise ValueError(
            "fl.Pad, fl.Varlen, group_by= and batch_by_tokens() cannot apply: a pair has two rows, which TRL joins and "
            "pads.\n"
            "Use batch() with no collate=, or leave the data unbatched."
        )
    assert given.first is not None  # Reading it refuses vision data.
    records = tokenized(given.records, Preferences(_template(trainer)))
    collate = _collate(trainer, trainer.data_collator)
    if args.max_length is None or args.truncation_mode != "keep_start":
        return Prepared(given.over(records), collate)
    keeps = partial(has_room, args.max_length)
    return Prepared(given.over(filtered(records, keeps)), collate, keeps)


def _template(trainer: Any, chat_template: str | None = None) -> Template:
    tokenizer = trainer.processing_class
    if isinstance(tokenizer, ProcessorMixin):
        return Template(tokenizer, tokenizer.tokenizer.eos_token, chat_template, prepare_multimodal_messages)
    return Template(tokenizer, tokenizer.eos_token, chat_template)


def _truncation(args: Any, packing: bool) -> slice:
    if packing:
        if args.packing_strategy not in _PACK_MODES:
            raise ValueError(f"packing_strategy must be one of {list(_PACK_MODES)}, not {args.packing_strategy!r}.")
        length = whole_number("With packing, max_length", args.max_length)
        return slice(length if args.packing_strategy == "bfd" else None)
    if args.truncation_mode not in ("keep_start", "keep_end"):
        raise ValueError(f'truncation_mode must be "keep_start" or "keep_end", not {args.truncation_mode!r}.')
    is_end = args.truncation_mode == "keep_end" and args.max_length
    return slice(-args.max_length, None) if is_end else slice(args.max_length)


def _shuffled(records: Any, seed: int) -> Pipeline:
    program = program_of(records)
    if not isinstance(records, Dataset) or program.needs_shuffle:
        return records.shuffle(seed)  # type: ignore[no-any-return]
    is_stuck = isinstance(records.source, Mix) or program.identity()["seed"] is None
    refuse("a mix or endless data", "Turn it off, and call shuffle() on each source.", shuffle_dataset=is_stuck)
    return records


def _collating_options(trainer: Any, usual: type) -> dict[str, object]:
    return {
        "padding_free": trainer.args.padding_free,
        "pad_to_multiple_of": trainer.args.pad_to_multiple_of,
        "data_collator": not isinstance(trainer.data_collator, usual),
    }


def _language_collator(trainer: Any, given: Given, is_packed: bool) -> Any:
    """The trainer's collator, with what the data's own `Pad` or `Varlen` asks for."""
    collator, collation = trainer.data_collator, given.collation
    if not isinstance(collator, DataCollatorForLanguageModeling):
        refuse("packed rows, whose documents would attend to each other", "Leave it out.", data_collator=is_packed)
        refuse("data that has a collate= already", "Leave one of the two out.", data_collator=collation)
        return collator
    if is_packed and parallel_size(trainer, "cp") > 1:
        raise ValueError("Context parallelism lets packed documents attend to each other.\nDo not pack them.")
    if isinstance(collation, Pad):
        collator = replace(
            collator, pad_to_multiple_of=math.lcm(collator.pad_to_multiple_of or 1, collation.multiple_of)
        )
    layers = getattr(trainer.model.config.get_text_config(), "layer_types", None) or ()
    needs_one_row = is_packed and not _PLAIN_ATTENTION.issuperset(layers)  # Recurrent layers' kernels take no more.
    is_varlen = collation is not None and not isinstance(collation, Pad)
    return replace(collator, padding_free=True) if is_varlen or needs_one_row else collator


def _collate(trainer: Any, collator: Collate) -> Collate:
    """The collator on records as Trainer would hand them over."""
    taken = model_inputs(trainer) if trainer.args.remove_unused_columns else None

    def collate(records: list[Record]) -> Any:
        rows = (_with_seq_lengths(record) if "position_ids" in record else record for record in records)
        return collator([{name: value for name, value in row.items() if not taken or name in taken} for row in rows])

    return collate


def _with_seq_lengths(row: Record) -> Record:
    """A packed row of feedline's as one of TRL's: with its documents' lengths, and without its padding."""
    tokens, positions = np.asarray(row["input_ids"]), np.asarray(row["position_ids"])
    labels, starts = np.asarray(row.get("labels", tokens)), np.flatnonzero(positions == 0)
    lengths = np.diff(starts, append=len(tokens))
    if not np.array_equal(positions, np.arange(lengths.sum()) - np.repeat(starts, lengths)):
        raise DataError("position_ids must count each document's tokens from 0.\nFix them, or drop them with select().")
    last = slice(starts[-1], None)
    if len(starts) > 1 and (labels[last] == IGNORED).all() and not tokens[last].any():  # `pack` pads with 0.
        lengths = lengths[:-1]
    return {"input_ids": tokens[: lengths.sum()], "labels": labels[: lengths.sum()], "seq_lengths": lengths.tolist()}
