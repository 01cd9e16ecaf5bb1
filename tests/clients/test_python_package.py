# ruff: noqa: F401, F811
import re
import runpy
import subprocess
import sys
import sysconfig

import pytest
from fastapi.testclient import TestClient

from tests.clients.python_support import ROOT, ledger, only_run, providers
from tests.support import fake_providers
from tests.support.client import Client, ok
from tests.support.nodes import Clock, node
from tests.support.processes import ADMIN_KEY, environment, runtab, runtab_json
from tests.support.shop import open_shop

PACKAGE, EXAMPLE = ROOT / "clients/python", ROOT / "examples/fastapi_app"


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_types_are_not_stale():
    generator = runpy.run_path(str(PACKAGE / "generate_types.py"))
    fresh = generator["generated"](runtab_json("openapi"))
    assert fresh == generator["TYPES"].read_text(), generator["__doc__"]


def test_installed_wheel_runs_the_readme(ledger, providers, tmp_path):
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, PACKAGE)
    [wheel], site = tmp_path.glob("*.whl"), tmp_path / "site"
    python("-m", "pip", "install", "--no-index", "--no-deps", "--target", site, wheel)
    assert (site / "runtab_client/py.typed").exists()
    example = re.search(r"```python\n(.*?)```", (PACKAGE / "README.md").read_text(), re.S)[1]
    light = "import sys, runtab_client; assert not {'openai', 'pydantic'} & sys.modules.keys()\n"
    settings = environment(
        PYTHONPATH=f"{site}:{sysconfig.get_path('purelib')}",  # With -S, the checkout is not on it.
        HOME=str(tmp_path),
        RUNTAB_URL=ledger.url,
        RUNTAB_API_KEY=ADMIN_KEY,
    )
    assert fake_providers.TEXT in python("-S", "-c", light + example, env=settings, cwd=tmp_path)
    assert only_run(ledger, "user-17")["usage"]["outputTokens"] == 300


def test_stream_left_open_at_exit_is_reported(ledger, providers, tmp_path):
    program = (
        "import openai, runtab_client\n"
        "client = runtab_client.Runtab().wrap(openai.OpenAI(), 'leaver')\n"
        "stream = client.responses.create(model='gpt-5', input='FAKE_HANG', stream=True)\n"
        "next(stream)"
    )
    settings = environment(HOME=str(tmp_path), RUNTAB_URL=ledger.url, RUNTAB_API_KEY=ADMIN_KEY)
    python("-c", program, env=settings)
    run = only_run(ledger, "leaver")
    assert (run["status"], run["usage"]["estimated"]) == ("cancelled", True)


@pytest.mark.parametrize("has_stripe", [False, True])
def test_example_app_refuses_and_upgrades(
    providers, sqlite_path, tmp_path, monkeypatch, has_stripe
):
    with (open_shop if has_stripe else node)(sqlite_path, Clock()) as opened:
        api = opened.api if has_stripe else opened
        runtab("plans", "apply", EXAMPLE / "plans.toml", RUNTAB_DB=sqlite_path)
        monkeypatch.setenv("RUNTAB_URL", str(api.base_url))
        monkeypatch.setenv("RUNTAB_API_KEY", ADMIN_KEY)
        monkeypatch.setenv("RUNTAB_SPOOL_DIR", str(tmp_path))
        with TestClient(
            runpy.run_path(str(EXAMPLE / "app.py"))["app"], headers={"X-User": "u"}
        ) as app:

            def chat():
                return app.post("/chat", json={"prompt": "Hi"})

            assert [ok(chat())["text"] for _ in range(3)] == [fake_providers.TEXT] * 3
            refused = chat()
            error = ok(refused, 402)["error"]
            assert (error["code"], error["limit"], error["used"]) == ("limit_reached", 3, 3)
            assert not {"runId", "plan", "held"} & error.keys()
            assert int(refused.headers["retry-after"]) > 0

            upgrade = ok(app.post("/upgrade"))
            assert ("url" in upgrade) == has_stripe
            if has_stripe:
                ok(chat(), 402)
                opened.fake.complete_checkout(*opened.fake.sessions)
                opened.settle()
            ok(chat())

            ok(api.put("/v1/guards", json={"dailyBudgetMicros": 1}))
            assert "budget" not in str(ok(chat(), 402))
