import os
from pathlib import Path

import pytest

from byzwire.runtime import environment

os.environ.update(environment.with_defaults())

from hypothesis import settings

from support.experiments import write_blobs
from support.processes import Processes

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def blobs(tmp_path_factory):
    """The path of a small two-class LIBSVM file."""
    return write_blobs(tmp_path_factory.mktemp("data") / "blobs")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture(scope="session")
def public_data():
    if "LIBSVM_DATA" not in os.environ:
        pytest.skip("LIBSVM_DATA does not name a folder of public LIBSVM data sets")
    return Path(os.environ["LIBSVM_DATA"]).resolve()
