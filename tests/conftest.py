import os
from pathlib import Path

import pytest
from hypothesis import settings

# Parallel workers inherit this. Several BLAS threads each would spin against each other and double the time.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("specarm", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("specarm")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real measurements, which belong to others and are not in the repository."""
    if not os.environ.get("SPECARM_DATA"):
        pytest.skip("SPECARM_DATA is not set")
    return Path(os.environ["SPECARM_DATA"])
