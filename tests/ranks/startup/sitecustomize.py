"""Python runs this first in each process that `launch.run` starts.

A quarter of the time to import torch and transformers goes to collecting garbage, of which there is next to none.
"""

import gc

gc.set_threshold(100_000)
