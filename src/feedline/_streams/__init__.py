"""Streams: pipelines whose yield depends on the bytes.

A stream is a tree of stages, run once for each lane. A stage yields each record with the cursor that resumes just after
it. Work on single records goes to the workers in pure chunks; what joins or reorders records is cheap, and stays in the
training process. No order depends on the size of a chunk.
"""
