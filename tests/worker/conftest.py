import pytest

from tests.support.stand_ins import StandIns
from tests.worker.owner import Owner


@pytest.fixture
def owner(tmp_path):
    (tmp_path / "work").mkdir()
    with StandIns(tmp_path) as tools:
        person = Owner(tools, tmp_path / "work")
        yield person
        for process in person.started:
            process.kill()
            process.wait()
