"""Commands that read."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from api.cli.support import TEXT, on_ledger, parse, span_options

if TYPE_CHECKING:
    from billing.run_reports import RunDetail
    from billing.service import Service


@click.command()
@click.option(
    "--group-by",
    "groupBy",
    multiple=True,
    metavar="GROUPS",
    help="Any of class,kind,user,plan,provider,model,day and tag.NAME [class].",
)
@span_options
@on_ledger()
def spend(service: Service, **options: Any) -> None:
    """Show who spent what.

    Example: runtab spend --group-by user,model --from 2027-01-01
    """
    from api.cli.output import show, table
    from billing.spend import AskSpend, spend_report

    ask = parse(AskSpend, **options)
    answer = spend_report(service, ask)
    rows = answer["rows"]
    measures = [name for name in rows[0] if name not in ask.group_by] if rows else []
    totals = {name: sum(row[name] for row in rows) for name in measures}
    kept = [*ask.group_by, *(n for n in measures if totals[n] or n in ("runs", "costMicros"))]
    if len(rows) > 1:
        rows = [*rows, {**dict.fromkeys(ask.group_by, ""), ask.group_by[0]: "total", **totals}]
    hint = "Unpriced usage is missing from the cost; see `runtab runs --status unpriced`."
    show(
        answer,
        table([{name: row[name] for name in kept} for row in rows], "No usage in that span."),
        hint if totals.get("unpriced") else "",
    )


@click.command()
@click.argument("user", type=TEXT)
@click.option("--at", metavar="TIME", help="A date or an RFC 3339 time [now].")
@on_ledger()
def balance(service: Service, user: str, at: str | None) -> None:
    """Show what is left of USER's allowances."""
    from api.cli.output import show, table, visible
    from billing import balances, users
    from billing.reasons import amount
    from billing.spend import AskAt

    instant = parse(AskAt, at=at).instant
    service.run(lambda tx: users.known_user(tx, user))
    answer = service.run(lambda tx: balances.balance(tx, user, instant))
    rows = [
        {
            "allowance": each["id"],
            "meter": each["meter"].removesuffix("Micros"),
            "per": each["per"],
            "limit": amount(each["meter"], each["limit"]),
            "used": amount(each["meter"], each["used"]),
            "held": amount(each["meter"], each["held"]),
            "remaining": amount(each["meter"], each["remaining"]),
            "resetsAt": each["resetsAt"],
        }
        for each in answer["allowances"]
    ]
    plan = f"the plan {answer['plan']}" if answer["plan"] else "no plan"
    show(answer, f"{visible(user)} is on {plan}.", table(rows))


@click.command()
@click.option(
    "--status",
    help="open, completed, failed, cancelled, expired, refused, recorded, unreported or unpriced.",
)
@click.option("--tier", metavar="CLASS", help="Only runs routed to this class.")
@click.option("--limit", type=int, help="How many to show [50].")
@click.option("--cursor", help="Where the page before ended.")
@span_options
@on_ledger()
def runs(service: Service, **options: Any) -> None:
    """List runs, refusals and records, newest first."""
    from api.cli.output import show, table
    from billing.run_reports import ListRuns, list_runs

    page = list_runs(service, parse(ListRuns, **options))
    more = f"More: --cursor {page['nextCursor']}" if page["nextCursor"] else ""
    show(page, table([_summary(run) for run in page["runs"]], "No such runs."), more)


def _summary(run: RunDetail) -> dict[str, object]:
    usage = run.get("usage")
    unpriced = usage and usage.get("unpriced")
    return {
        "id": run["id"],
        "startedAt": run["startedAt"],
        "user": run["user"],
        "status": run["status"] + (", unreported" if run.get("unreported") else ""),
        "tier": None if run["status"] == "refused" else run["tier"],
        "model": usage and usage["model"],
        "costMicros": "unpriced" if unpriced else usage and usage.get("costMicros", 0),
    }


@click.command()
@click.argument("run")
@on_ledger()
def explain(service: Service, run: str) -> None:
    """Say why RUN went where it did, or was refused."""
    from api.cli.output import show, table
    from billing.run_reports import get_run

    detail = get_run(service, run)
    parts = [table([{**_summary(detail), "plan": detail["plan"]}])]
    if "decision" in detail:
        candidates = [
            {
                "candidate": each.get("runtime", "the app"),
                "class": each["class"],
                "verdict": each["verdict"].replace("_", " "),
                "why": each["reason"],
            }
            for each in detail["decision"]["candidates"]
        ]
        order = ", ".join(detail["decision"]["order"]) or "empty"
        parts += [f"\nThe order was {order}.\n", table(candidates)]
    else:
        parts.append("\nThis usage was recorded with no run, so nothing was decided.")
    if detail.get("classMismatch"):
        parts.append("\nUsage was reported in another class than the one that was chosen.")
    show({"run": detail}, *parts)


COMMANDS = (spend, balance, runs, explain)
