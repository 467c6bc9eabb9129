"""Datasets and their operations: turns a plan into pure tasks."""
