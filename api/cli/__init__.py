"""The `runtab` command. Each command imports what it needs when it runs, so help is instant."""

import click

from api.cli import (
    accounts,
    backup,
    keys,
    ledger,
    local_accounts,
    machines,
    plans,
    prices,
    probe,
    reconcile,
    reports,
    route,
    runs,
    serve,
    stripe,
    what_if,
    worker,
    workloads,
)
from api.cli.support import json_option


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="runtab", message="runtab %(version)s")
@json_option
def main() -> None:
    """A metering and billing ledger for AI runs.

    Start with `runtab serve`. The other commands work on the same database, beside a running
    server or without one.

    Exit status: 0 fine, 1 a finding (such as a broken chain), 2 unusable input or options.
    """


for module in (
    serve,
    reports,
    reconcile,
    route,
    runs,
    workloads,
    ledger,
    local_accounts,
    backup,
    accounts,
    machines,
    worker,
    plans,
    what_if,
    keys,
    prices,
    probe,
    stripe,
):
    for command in module.COMMANDS:
        main.add_command(command)
