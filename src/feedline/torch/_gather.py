"""Gathering results whose number differs from rank to rank."""

from collections.abc import Callable

import torch

Gather = Callable[[torch.Tensor], torch.Tensor]
"""Joins a tensor of one shape from every rank along its first dimension."""


def gather_rows(rows: torch.Tensor, gather: Gather) -> torch.Tensor:
    """Every rank's rows in the ranks' order. `gather` alone would abort, or hang, where their numbers differ."""
    counts = gather(torch.tensor([len(rows)], device=rows.device)).tolist()
    padded = rows.new_zeros((max(1, *counts), *rows.shape[1:]))
    padded[: len(rows)] = rows
    parts = gather(padded).split(len(padded))  # type: ignore[no-untyped-call]
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])
