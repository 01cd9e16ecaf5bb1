"""A user's machines as callers see them."""

from typing import NotRequired, cast

from typing_extensions import TypedDict

from billing.accounts import USER, find_account
from billing.reasons import OfferAnswer, offer_answer
from billing.service import Service
from ledger.instants import rfc3339
from ledger.transaction import Transaction
from projections.machines import Machine
from router.machines import offers_of
from router.offers import Obstacle


class RouteAnswer(OfferAnswer):
    obstacle: NotRequired[Obstacle]


class MachineAnswer(TypedDict):
    id: str
    name: str | None
    pairedAt: str
    lastSeenAt: str | None
    awake: bool
    routes: list[RouteAnswer]


class MachineList(TypedDict):
    machines: list[MachineAnswer]


def list_machines(service: Service, user: str) -> MachineList:
    def paired(tx: Transaction) -> dict[str, Machine]:
        owner = find_account(tx, USER + user)
        return dict(owner.machines.by_id) if owner else {}

    machines, now = service.run(paired), service.now()
    sightings = service.presence.sightings(machines)
    answers: list[MachineAnswer] = []
    for machine_id, machine in machines.items():
        seen, routes = sightings.get(machine_id), []
        for offer in offers_of(machine.accounts, now, machine_id):
            routes.append(route := cast(RouteAnswer, offer_answer(offer)))
            if offer.obstacle:
                route["obstacle"] = offer.obstacle
        answers.append(
            {
                "id": machine_id,
                "name": seen.name if seen else None,
                "pairedAt": rfc3339(machine.paired_at),
                "lastSeenAt": rfc3339(seen.seen_at) if seen else None,
                "awake": bool(seen and seen.awake_until > now),
                "routes": routes,
            }
        )
    return {"machines": answers}
