import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

from tests.support.client import Client, allowance
from tests.support.processes import Server

ROOT = Path(__file__).parents[1]


def test_demo_tells_its_story():
    story = subprocess.check_output([sys.executable, ROOT / "examples/demo.py"], text=True)
    statuses = [line.split()[-1] for line in story.splitlines() if " -> " in line]
    assert statuses == ["200", "201", "200", "409", "200", "402", "201"]
    assert "$0.1059" in story


def test_wheel_serves_outside_the_checkout(tmp_path, cluster):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", symlinks=True)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    shutil.unpack_archive(wheel, packages, "zip")
    # The dependencies come from this environment; its link to the checkout is not followed.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))

    command = [tmp_path / "env/bin/python", "-m", "api"]
    with Server(cluster.new_database(), command=command, cwd=tmp_path) as server:
        api = Client(server.url)
        api.plan(allowance(5))
        api.run(5)
        assert api.refuse()["used"] == 5
