import json
import stat
import time

import pytest

from tests.worker.owner import failed_unstarted


def test_a_task_completes_and_leaves_its_decision_and_usage_but_no_text(owner):
    claude = owner.tools.install("claude", turns=[["Top ", "secret"]])
    result = owner.route(task="--private plans", model="claude/sonnet/low")

    (run,) = claude.runs()
    assert (run["stdin"], run["cwd"]) == ("--private plans", str(owner.workspace))
    assert (result["status"], result["text"]) == ("completed", "Top secret")
    assert result["textTruncated"] is False
    assert result["route"].keys() == {"provider", "account", "model", "label", "reason"}
    assert result["outcome"] == {
        "terminal": "completed",
        "joined": True,
        "effects": "settled",
        "pending_attention": False,
        "failure": None,
    }
    (recorded,) = owner.ledger("runs")["runs"]
    assert (recorded["id"], recorded["status"]) == (result["requestId"], "completed")
    assert (recorded["tier"], recorded["usage"]["outputTokens"]) == ("user-subscription", 5)
    assert "claude/sonnet/low" in json.dumps(owner.ledger("explain", result["requestId"]))
    assert owner.ledger("spend")["rows"][0]["outputTokens"] == 5
    owner.ledger("replay")
    stored = b"".join(path.read_bytes() for path in owner.home.rglob("*") if path.is_file())
    assert b"private plans" not in stored
    assert b"secret" not in stored
    assert stat.S_IMODE(owner.home.stat().st_mode) == 0o700


def test_a_dry_run_selects_the_best_class_and_records_nothing(owner):
    claude = owner.tools.install("claude")
    owner.tools.model_server()
    result = owner.route(dryRun=True)
    assert (result["status"], result["route"]["provider"]) == ("selected", "ollama")
    assert not claude.runs()
    assert not (owner.home / "ledger.db").exists()


@pytest.mark.parametrize("body", [b"", b"\xff", b" " * (2 << 20)], ids=["empty", "bytes", "long"])
def test_input_that_is_no_request_is_invalid(owner, body):
    assert failed_unstarted(owner.route(body), "invalid_request")


def test_pins_are_never_fallbacks_and_refusals_are_recorded(owner):
    assert failed_unstarted(owner.route(), "unavailable")
    claude = owner.tools.install("claude")
    for pin in ("provider", "account", "model"):
        assert failed_unstarted(owner.route(**{pin: "other"}), "unavailable")
    assert failed_unstarted(owner.route(provider="codex", account="claude"), "invalid_request")
    assert not claude.runs()
    assert [run["status"] for run in owner.ledger("runs")["runs"]] == ["refused"] * 4


def test_a_spent_quota_fails_the_run_and_closes_the_account(owner):
    claude = owner.tools.install("claude", quota=int(time.time()) + 3600)
    result = owner.route()
    assert result["code"] == "provider_error"
    assert result["outcome"]["failure"].startswith("quota")
    later = owner.route()
    assert failed_unstarted(later, "unavailable")
    assert result["resetsAt"].replace("T", " ").removesuffix("Z") in later["message"]
    assert len(claude.runs()) == 1


def test_a_question_needs_input_and_its_session_reopens(owner):
    claude = owner.tools.install("claude", question="Which branch?")
    result = owner.route()
    assert (result["code"], result["outcome"]["pending_attention"]) == ("needs_input", True)
    assert "Which branch?" in result["text"]

    owner.runtab("resume", result["session"])
    reopened = claude.runs()[1]
    assert result["session"] in reopened["argv"]
    assert reopened["cwd"] == str(owner.workspace)
    assert "no such session" in owner.runtab("resume", "../other", status=2)

    claude.behave(hang=True)
    running = owner.start()
    claude.wait_for_run(3)
    assert "lease" in owner.runtab("resume", result["session"], status=2)
    claude.release()
    assert owner.result(running)["status"] == "completed"


def test_a_flood_is_cut(owner):
    owner.tools.install("claude", turns=[["é"]], flood=2 << 20, noise=20 << 20)
    result = owner.route()
    assert (result["status"], result["textTruncated"]) == ("completed", True)
    assert len(result["text"].encode()) == 256 << 10


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_the_provider_has_the_owners_environment_and_its_config_directory(owner, locale):
    environment = owner.tools.environment
    del environment["LANG"]
    environment |= {**locale, "ODD": "a b\n\udcff"}
    seen = owner.tools.root / "seen"
    owner.tools.script("claude", f'[ "$1" = auth ] || /bin/cat /proc/$$/environ > {seen}')
    login = owner.add_login("work")
    owner.route(account="work")
    entries = seen.read_text(errors="surrogateescape").split("\0")[:-1]
    given = dict(entry.split("=", 1) for entry in entries)
    assert given == {**environment, "CLAUDE_CONFIG_DIR": str(login)}


def test_only_the_owner_allows_metered_keys(owner):
    owner.tools.install("claude", sign_in="api_key")
    assert failed_unstarted(owner.route(dryRun=True), "unavailable")
    owner.runtab("accounts", "allow-metered-keys", "yes")
    assert "user-key" in owner.route(dryRun=True)["route"]["label"]


def test_accounts_are_added_disabled_enabled_and_removed(owner):
    owner.tools.install("claude")
    login = owner.add_login("work")
    for name, fault in (("again", "is the account work"), ("../up", "lower-case")):
        adding = ("accounts", "add", name, "--runtime", "claude", "--config-dir", login)
        assert fault in owner.runtab(*adding, status=2)
    not_http = ("accounts", "add", "far", "--runtime", "ollama", "--url", "ftp://127.0.0.1:1")
    assert "loopback" in owner.runtab(*not_http, status=2)
    owner.runtab("accounts", "disable", "claude")
    assert owner.route(dryRun=True)["route"]["account"] == "work"
    owner.runtab("accounts", "remove", "work")
    assert failed_unstarted(owner.route(dryRun=True), "unavailable")
    listed = owner.runtab("--json", "accounts", "enable", "claude")["accounts"]
    assert {each["id"] for each in listed if each["enabled"]} == {"claude", "codex", "ollama"}
