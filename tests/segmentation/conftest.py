import pytest

import pcgraph
from scenes import quick, write_villages


@pytest.fixture(scope="session")
def villages(tmp_path_factory):
    return write_villages(tmp_path_factory.mktemp("villages"))


@pytest.fixture(scope="session")
def village_run(villages, tmp_path_factory):
    """It takes no features of the files, so any format will do."""
    settings = quick(data=str(villages), features="none", epochs=12)
    return pcgraph.train(settings, tmp_path_factory.mktemp("runs") / "villages")
