"""feedline beside other loaders, on the same data and cores, in one run. `make bench` runs it."""

import os

# Set before any peer is imported: nothing reports home, and no library keeps idle threads spinning.
os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_DATASETS_DISABLE_PROGRESS_BARS="1",
    LITDATA_DISABLE_VERSION_CHECK="1",
    OMP_NUM_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
)

CORES = len(os.sched_getaffinity(0))
