"""What users' machines cost a check."""

from contextlib import closing
from functools import partial

from bench.harness import HERE, load, report_rates, runtab_server, side_by_side
from tests.support.client import account, ok

USERS = 1000
ADVERTS = [
    [account("claude", models=["sonnet", "opus"])],
    [account("codex", models=["gpt-5"])],
    [account("ollama", "user-hardware", ["llama3", "qwen3"])],
]


def paired_tokens(api, adverts, users="user"):
    for number in range(USERS):
        for accounts in adverts:
            with closing(api.pair(*accounts, user=f"{users}-{number + 1}")) as machine:
                yield machine.headers["authorization"]


def three_machines(cluster, folder):
    # The usual load, but it also finishes runs that a machine won, and these report no cost.
    script = folder / "own.lua"
    text = (HERE / "runs.lua").read_text().replace("status == 409", "status ~= 200")
    script.write_text(text.replace('"costMicros":9000,', ""))
    with (
        runtab_server(cluster.new_database()) as plain,
        runtab_server(cluster.new_database()) as paired,
    ):
        tokens = list(paired_tokens(paired.api, ADVERTS))

        def with_machines(**options):
            for token in tokens:
                ok(paired.api.post("/v1/machine/heartbeat", headers={"authorization": token}))
            return load(paired, script=script, **options)

        results = side_by_side(with_machines, partial(load, plain, script=script))
        runs = {row["class"]: row["runs"] for row in paired.api.spend()}
        assert runs.get("app", 0) < sum(runs.values()) / 100, runs
    report_rates("users with three machines, against none", *results, at_least=0.8)


BENCHMARKS = [three_machines]
