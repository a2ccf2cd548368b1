import os
from pathlib import Path

import pytest
from blobs import Maker

SHARED = Path(os.environ.get("METASEED_SHARED", Path(__file__).parents[2] / "shared"))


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
