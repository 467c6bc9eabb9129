"""Runs a loader's tasks, and cache and index builds, on a Ray cluster."""

from feedline._extras import require

require("ray", "ray")

from feedline.ray._executor import Executor

__all__ = ["Executor"]
