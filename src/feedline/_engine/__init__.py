"""The executor that datasets and streams share: tasks, workers, read-ahead and finishing a batch."""
