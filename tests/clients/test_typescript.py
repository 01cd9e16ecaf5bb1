import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.support.client import DOLLAR, Client, allowance, ok, record
from tests.support.fake_providers import TEXT, FakeProviders
from tests.support.fake_stripe import FakeStripe
from tests.support.nodes import Clock
from tests.support.postgres import free_port
from tests.support.processes import ADMIN_KEY, Server, environment, runtab, wait_for
from tests.support.relay import WorkerProcess
from tests.support.shop import settings_for
from tests.support.stand_ins import StandIns

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "clients/typescript"
EXAMPLE = ROOT / "examples/node_app"
APIS = {
    "/v1/chat/completions": ("openai", "openai-chat"),
    "/v1/responses": ("openai", "openai-responses"),
    "/v1/messages": ("anthropic", "anthropic-messages"),
}


@pytest.fixture(autouse=True)
def _built(needs):
    needs(shutil.which("node"), "Node")
    needs((PACKAGE / "dist").is_dir(), "The TypeScript client (make typescript)")


@pytest.fixture
def providers():
    with FakeProviders() as started:
        yield started


@pytest.fixture
def settings(providers, tmp_path):
    spool = str(tmp_path / "spool")
    return lambda url: {
        "PATH": os.environ["PATH"],
        "RUNTAB_URL": url,
        "RUNTAB_API_KEY": ADMIN_KEY,
        "RUNTAB_SPOOL_DIR": spool,
        **providers.environment,
    }


@pytest.fixture
def app(sqlite_path):
    with Server(sqlite_path) as server, Client(server.url) as api:
        api.plan(allowance(DOLLAR))
        api.url = server.url
        yield api


def run(*command, cwd=PACKAGE, **options):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def started(*arguments, cwd=PACKAGE, **options):
    with subprocess.Popen(["node", *map(str, arguments)], cwd=cwd, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def link(folder, name, target):
    (folder / "node_modules").mkdir(exist_ok=True)
    (folder / "node_modules" / name).symlink_to(target)


def test_the_generated_types_are_current():
    generated = run("node", "generate.js", input=runtab("openapi").stdout)
    is_current = generated == (PACKAGE / "src/schema.ts").read_text()
    assert is_current, "run `make types`"


def test_the_client(app, settings):
    run("node", "--test", "--test-reporter=spec", "test/client.test.js", env=settings(app.url))


def test_wrappers_cost_what_the_whole_response_does(app, settings, providers):
    run("node", "--test", "--test-reporter=spec", "test/wrappers.test.js", env=settings(app.url))

    metered = {each.get("usage", {}).get("responseId"): each for each in app.runs(limit=200)}
    whole = [each for each in providers.requests if "a private" in json.dumps(each["body"])]
    assert {each["path"] for each in whole} == set(APIS)
    for request in whole:
        raw, (provider, api) = request["response"], APIS[request["path"]]
        ours = metered[raw["id"]]
        used = {"model": None, "provider": provider, "api": api, "raw": raw}
        ok(app.record(record("r", ours["startedAt"], user=raw["id"], **used)))
        assert ours["usage"] == app.runs(user=raw["id"])[0]["usage"]


def test_a_stream_from_the_users_machine(app, settings, tmp_path):
    program = """
        import { Runtab } from "runtab-client";
        for await (const event of new Runtab().stream("u", "Hi", () => process.exit(1))) {
          console.log(JSON.stringify(event));
        }"""
    with StandIns(tmp_path) as tools:
        tools.install("claude", turns=[["An ", "answer é"]])
        with WorkerProcess(app, tools):
            output = run("node", "--input-type=module", input=program, env=settings(app.url))
    first, *texts, last = map(json.loads, output.splitlines())
    assert (first["type"], first["tier"]) == ("status", "user-subscription")
    assert "".join(each["text"] for each in texts) == "An answer é"
    assert last["usage"] == app.look_up({"id": first["runId"]})["usage"]


def test_usage_counts_once_after_runtab_and_then_the_app_are_killed(
    sqlite_path, settings, tmp_path
):
    port, log = free_port(), tmp_path / "reported"
    log.touch()

    def reported():
        return log.read_text().split()

    with Server(sqlite_path, "--port", port) as server, Client(server.url) as api:
        api.plan(allowance(DOLLAR))
        env = settings(server.url)
        with started("test/many-runs.js", log, 0, 700, env=env):
            wait_for(lambda: len(reported()) >= 800)
            server.kill()
            before = len(reported())
            wait_for(lambda: len(reported()) >= min(before + 100, 1400))
    stored = [file.read_text() for file in (tmp_path / "spool").glob("*/*.json")]
    assert stored
    # A report may be stored in the instant before the app logs it.
    spooled = set(re.findall(r'"model":"([^"]+)"', "".join(stored)))

    with Server(sqlite_path, "--port", port) as server, Client(server.url) as api:
        # Two processes share what the dead one left.
        with (
            started("test/many-runs.js", log, 700, 850, env=env) as one,
            started("test/many-runs.js", log, 850, 1000, env=env) as other,
        ):
            assert (one.wait(120), other.wait(120)) == (0, 0)
        costs = {model: cost for model, (_, cost) in api.costs("model").items() if cost}
    assert costs == dict.fromkeys({*reported(), *spooled}, 1)
    assert not list((tmp_path / "spool").glob("*/*.json"))


def test_the_packed_package_runs_its_readme(app, settings, tmp_path):
    # Packing builds, so it is done in a copy that no other test reads.
    source, project = tmp_path / "source", tmp_path / "project"
    shutil.copytree(PACKAGE, source, ignore=shutil.ignore_patterns("node_modules", "dist"))
    (source / "node_modules").symlink_to(PACKAGE / "node_modules")
    project.mkdir()
    (project / "package.json").write_text('{"type": "module"}')
    run("npm", "pack", cwd=source, env=environment())
    run("npm", "install", "--offline", "--no-audit", *source.glob("*.tgz"), cwd=project)
    assert [each.name for each in (project / "node_modules").glob("[!.]*")] == ["runtab-client"]
    link(project, "openai", PACKAGE / "node_modules/openai")
    readme = (project / "node_modules/runtab-client/README.md").read_text()
    (project / "app.js").write_text(re.search(r"```js\n(.*?)```", readme, re.DOTALL)[1])

    assert run("node", "app.js", cwd=project, env=settings(app.url)) == f"{TEXT}\n"
    assert app.runs()[0]["usage"]["outputTokens"] == 300


@pytest.mark.parametrize("has_stripe", [False, True])
def test_the_example_app(has_stripe, sqlite_path, settings, tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "app", ignore=lambda *_: ["node_modules"])
    link(folder, "runtab-client", PACKAGE)
    link(folder, "openai", PACKAGE / "node_modules/openai")
    runtab("plans", "apply", folder / "plans.toml", RUNTAB_DB=sqlite_path)
    with (
        FakeStripe(Clock()) as stripe,
        Server(sqlite_path, **settings_for(stripe) if has_stripe else {}) as server,
        started(
            "server.js",
            cwd=folder,
            env=settings(server.url) | {"PORT": "0"},
            stdout=subprocess.PIPE,
        ) as process,
    ):
        url = process.stdout.readline().split()[-1]
        with httpx.Client(base_url=url, headers={"X-User": "u"}, trust_env=False) as user:
            assert user.post("/ask").status_code == 400
            for _ in range(3):
                assert ok(user.post("/ask", content="Why?")) == {"answer": TEXT}
            refusal = ok(user.post("/ask", content="Why?"), 402)["error"]
            assert (refusal["code"], refusal["limit"]) == ("limit_reached", 3)
            assert not {"runId", "plan", "held"} & refusal.keys()

            upgrade = ok(user.post("/upgrade", timeout=30))
            if has_stripe:
                ((name, session),) = stripe.sessions.items()
                assert upgrade == {"url": session["url"]}
                assert user.post("/ask", content="Why?").status_code == 402
                stripe.complete_checkout(name)
                with Client(server.url) as api:
                    for body, headers in stripe.take_webhooks():
                        ok(api.post("/v1/stripe/webhook", content=body, headers=headers))
            wait_for(lambda: ok(user.get("/balance"))["plan"] == "pro")
            assert ok(user.post("/ask", content="Why?")) == {"answer": TEXT}
