"""Today's plans, as a file that `runtab plans apply` would find unchanged."""

import tomli_w

from billing.plans import list_plans
from ledger.transaction import Transaction


def plans_as_toml(tx: Transaction) -> str:
    """Empty if there are none."""
    plans = {
        plan.id: plan.model_dump(mode="json", exclude={"id", "version"}, exclude_defaults=True)
        for plan in list_plans(tx)
    }
    return tomli_w.dumps({"plans": plans}, indent=2) if plans else ""
