"""What ten times the history costs each page of the dashboard."""

from datetime import UTC, datetime, timedelta
from functools import partial

from bench.growth import RECORDS_A_MONTH, medians
from bench.harness import NO_LIMIT, report, runtab_server
from bench.history import write_records
from tests.support.client import allowance, ok, price, usage
from tests.support.processes import runtab

USERS = 1000


def fill(api, db, folder, months):
    """Both ledgers get a last month of the same size. Returns the address of each page."""
    api.plan(allowance(NO_LIMIT), price=price(20))
    api.plan(allowance(0), name="spent")
    file = write_records(folder / "past", months * RECORDS_A_MONTH, days=30 * months, users=USERS)
    runtab("import", file, "--db", db)
    for number in range(50):
        api.user(f"limited-{number}", plan="spent")
        api.refuse(f"limited-{number}")
        ok(api.finish(api.admit("user-7"), usage(model="unpriced", inputTokens=1)))
        ok(api.finish(api.admit("user-7")))
    for week in reversed(range(4 * months)):
        day = datetime.now(UTC).date() - timedelta(weeks=week, days=1)
        bill = {"files": [{"text": f"Day,Cost\n{day},1.00\n"}], "provider": "anthropic"}
        options = {"columns": {"date": "Day", "amount": "Cost"}, "amountUnit": "dollars"}
        ok(api.post("/v1/reconciliations", json=bill | options))
    runtab("verify", "--db", db)
    return {
        "spend by class": "/",
        "spend by model": "/?by=model",
        "spend by plan": "/?by=plan",
        "spend by tag": "/?by=tag.feature",
        "accounts": "/accounts",
        "a search of accounts": "/accounts?search=user-7",
        "one account": "/account?user=user-7",
        "one run": f"/run?id={api.run(1, 'user-7')['id']}",
        "a user's own usage": ok(api.post("/v1/users/user-7/usage-links"), 201)["path"],
        "conversion": "/conversion",
        "bills": "/bills",
        "health": "/health",
        "what-if editor": "/what-if",
    }


def visit(api, path):
    api.get(path).raise_for_status()


def dashboard(cluster, folder):
    dbs = cluster.new_database(), cluster.new_database()
    with runtab_server(dbs[0]) as long, runtab_server(dbs[1]) as short:
        pages = {
            server.api: fill(server.api, db, folder, months)
            for server, db, months in zip((long, short), dbs, (10, 1), strict=True)
        }
        for name in pages[long.api]:
            after, before = medians([partial(visit, api, pages[api][name]) for api in pages], 11)
            detail = f"{after * 1000:.1f} against {before * 1000:.1f} ms"
            report(f"page: {name}, at ten times the history", after / before, detail, at_most=2)


BENCHMARKS = [dashboard]
