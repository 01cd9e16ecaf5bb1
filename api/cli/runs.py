"""Commands on single runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from api.cli.support import on_ledger, parse, payer_options

if TYPE_CHECKING:
    from billing.run_reports import RunDetail
    from billing.service import Service


@click.command()
@click.option(
    "--status",
    help="open, completed, failed, cancelled, expired, refused, recorded, unreported, unpriced "
    "or observed.",
)
@click.option("--tier", metavar="CLASS", help="Only runs routed to this class.")
@click.option("--limit", type=int, help="How many to show [50].")
@click.option("--cursor", help="Where the page before ended.")
@payer_options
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
    from api.cli.output import show, table, visible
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
    if "wouldRefuse" in detail:
        parts.append(f"\nThe plan only observes, or it would refuse: {detail['wouldRefuse']}.")
    if "charges" in detail:
        parts.append("\n" + table(detail["charges"]))
    for correction in detail.get("corrections", ()):
        parts.append(f"\nCorrected at {correction['at']}: {visible(correction['reason'])}")
    show({"run": detail}, *parts)


COMMANDS = (runs, explain)
