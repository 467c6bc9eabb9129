"""The planner for a `Dataset`, whose records are known by number before any is read."""
