"""A run as a decision sees it, however long ago it ended."""

from ledger.events.base import Recorded
from ledger.transaction import Transaction
from projections.account import Account
from projections.runs import RunState, claim_prefix, fold_run, no_such_run


def run_events(tx: Transaction, account: Account, number: int) -> list[Recorded]:
    if (first := tx.event(account.stream, number)) is None:
        raise no_such_run()
    later = tx.claimed_under(account.stream, account.stream + claim_prefix(number))
    return [Recorded(account.stream, number, first), *later]


def run_state(tx: Transaction, account: Account, number: int) -> RunState:
    return account.runs.get(number) or fold_run(run_events(tx, account, number))
