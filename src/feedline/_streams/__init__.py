"""The planner for a `Stream`, whose records are known only once they are read.

A stream is a tree of stages, run once for each lane. A stage yields a reference to each record, with the cursor that
resumes just after it. Work on single records goes to the workers in chunks, which come back as columns. Joining and
reordering references is cheap, and stays in the training process. No order depends on the size of a chunk.
"""
