"""A small market, a job for it, and short forms of the workload requests."""

from tests.support.client import DOLLAR, ok

HOUR = 3600


def offer(id, **more):
    return {
        "id": id,
        "supplier": f"{id}-cloud",
        "computeClass": "accelerator",
        "gpuCount": 1,
        "memoryGb": 24,
        "region": "eu",
        "hourlyMicros": DOLLAR,
        "speed": 1,
        "provisionSeconds": 60,
        "interruptionsPerHour": 0.01,
        **more,
    }


OFFERS = [offer("a"), offer("b", memoryGb=48), offer("small", memoryGb=16)]


def market(clock, offers=OFFERS, **more):
    health = {each["supplier"]: 0.95 for each in offers}
    return {"takenAt": clock.text(), "ttlSeconds": 900, "health": health, "offers": offers, **more}


def job(clock, budget=20 * DOLLAR, **more):
    needs = {"computeClass": "accelerator", "gpuCount": 1, "peakMemoryGb": 20}
    return {
        "requirements": {**needs, "runtimeSeconds": 4 * HOUR},
        "continuity": "checkpointed",
        "outcome": {"maxCostMicros": budget, "completeBy": clock.text(12 * HOUR)},
        **more,
    }


def failure(offer, spent=0, kind="reclaimed", saved=None, **more):
    checkpoint = saved and {"manifest": f"at-{saved}", "progress": saved, "verified": True}
    return {"kind": kind, "offer": offer, "spentMicros": spent, "checkpoint": checkpoint, **more}


class Workloads:
    def __init__(self, api, clock):
        self.api, self.clock = api, clock

    def snapshot(self, offers=OFFERS, **more):
        return ok(self.api.post("/v1/snapshots", json=market(self.clock, offers, **more)), 201)[
            "id"
        ]

    def body(self, user="u", snapshot=None, **more):
        return {"user": user, "snapshot": snapshot or self.snapshot(), **job(self.clock, **more)}

    def send(self, body, key=None):
        return self.api.send_once("/v1/workloads", body, key)

    def start(self, **more):
        return ok(self.send(self.body(**more)), 201)

    def fail(self, workload, *report, key=None, **more):
        path = f"/v1/workloads/{workload['id']}/failures"
        return self.api.send_once(path, failure(*report, **more), key)

    def finish(self, workload, spent, key=None, **more):
        path = f"/v1/workloads/{workload['id']}/finish"
        return self.api.send_once(path, {"spentMicros": spent, **more}, key)

    def look_up(self, workload):
        return ok(self.api.get(f"/v1/workloads/{workload['id']}"))
