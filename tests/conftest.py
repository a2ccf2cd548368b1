import os
from pathlib import Path

import numpy as np
import pytest
from blobs import Maker
from sklearn.datasets import _samples_generator

SHARED = Path(os.environ.get("METASEED_SHARED", Path(__file__).parents[2] / "shared"))


def pytest_addoption(parser):
    parser.addoption(
        "--seed-offset",
        type=int,
        default=0,
        metavar="N",
        help="shift every integer seed of generated data and of fits, to get other random draws",
    )


def pytest_configure(config):
    """Seeds reach numpy through `default_rng`, or through scikit-learn's `make_blobs` and kin."""
    if not (offset := config.getoption("seed_offset")):
        return

    def shifted(create):
        def create_shifted(seed=None):
            if isinstance(seed, int | np.integer):  # a prime step: nearby seeds stay distinct
                seed = int(seed) + 1_000_003 * offset
            return create(seed)

        return create_shifted

    np.random.default_rng = shifted(np.random.default_rng)
    _samples_generator.check_random_state = shifted(_samples_generator.check_random_state)


def pytest_runtest_setup(item):
    if item.config.getoption("seed_offset") and item.get_closest_marker("fixed_seed"):
        pytest.skip("compares with a stored result or with another process")


def _shared(name):
    if not (SHARED / name).is_dir():
        pytest.skip(f"needs the reference folder {name}/; set METASEED_SHARED to its parent")
    return SHARED / name


@pytest.fixture(scope="session")
def data_folder():
    """Public data sets that may not be shipped with the project."""
    return _shared("data")


@pytest.fixture(scope="session")
def tables_folder():
    """One table, saved in several forms."""
    return _shared("tables")


@pytest.fixture(scope="session")
def faults_folder():
    """Small files on which tools go wrong, with their true groups."""
    return _shared("faults")


@pytest.fixture(scope="session")
def exports_folder():
    """Real tables, as analysts found them."""
    return _shared("exports")


@pytest.fixture
def make():
    return Maker()
