import json

import pytest

from tests.support.client import Client, error, ok
from tests.support.processes import Server, runtab
from tests.support.shop import settings_for


def event(type="invoice.paid", **changes):
    data = {"object": {"id": "in_1", "customer": "cus_other", "customer_email": "a@example.com"}}
    body = {"id": "evt_1", "object": "event", "type": type, "livemode": False, "data": data}
    return json.dumps(body | changes).encode()


def stored(shop):
    with shop.api.service.log() as log:
        return [row.state for _, row in log.page(0) if row.topic == "stripe.event_received"]


def test_bad_signature_gets_400_and_stores_nothing(shop):
    body, sign = event(), shop.fake.sign
    odd = [{"Stripe-Signature": text} for text in ("t=x,v1=y", "nonsense", "t=1")]
    for headers in ({}, sign(body, "whsec_wrong"), sign(body, age_seconds=301), sign(b"{}"), *odd):
        error(shop.post(body, headers), 400, "bad_webhook")
    for unusable in (b"[", b"[]", event(object="v2.core.event"), event(livemode=True)):
        error(shop.post(unusable, sign(unusable)), 400, "bad_webhook")
    assert stored(shop) == []


def test_event_is_stored_once_without_personal_details_while_stripe_is_down(any_shop):
    shop = any_shop
    shop.fake.down = True
    for secret in (None, "whsec_being_rolled"):
        ok(shop.post(event(), shop.fake.sign(event(), secret)))
    for unused in (event("payout.paid", id="evt_2"), event(id="evt_3", data=None)):
        ok(shop.post(unused, shop.fake.sign(unused)))
    [state] = stored(shop)
    assert b"example.com" not in state
    shop.worker.work()
    assert shop.status()["waiting"] == 0


def test_recorded_payloads_of_every_api_version_are_taken(shop, samples):
    files = sorted((samples / "stripe/webhooks").iterdir())
    for file in files:
        ok(shop.post(file.read_bytes(), shop.fake.sign(file.read_bytes())))
    assert len(stored(shop)) == len(files) == 10
    shop.worker.work()
    # Customers of other products are passed over. A payment that this key cannot see may have
    # bought credit, so it stays in view.
    status = shop.status()
    assert status["waiting"] == 3
    assert {each["error"] for each in status["failures"]} == {
        "InvalidRequestError 404 resource_missing id"
    }


def test_payload_of_an_old_api_version_gives_the_same_period(shop):
    subscription = shop.fake.subscriptions[shop.subscribe()]
    shop.fake.take_webhooks()
    shop.worker._next_sweep = 2**62
    old = {"id": subscription["id"], "customer": subscription["customer"], "current_period_end": 1}
    body = event("customer.subscription.updated", api_version="2020-08-27", data={"object": old})
    ok(shop.post(body, shop.fake.sign(body)))
    shop.worker.work()
    assert shop.api.balance()["allowances"][0]["resetsAt"] == "2026-04-10T12:00:00Z"


def test_live_key_is_refused_on_a_test_ledger(shop, sqlite_path):
    live = {**settings_for(shop.fake), "RUNTAB_STRIPE_SECRET_KEY": "sk_live_abc"}
    for command in (("serve", "--port", 0), ("stripe", "sync")):
        assert "test mode" in runtab(*command, "--db", sqlite_path, status=2, **live).stderr


@pytest.mark.parametrize("route", ["checkout", "portal"])
def test_without_settings_the_routes_say_what_is_missing(shared_api, route):
    body = {"plan": "p", "successUrl": "https://a.test"} if route == "checkout" else {}
    error(shared_api.post(f"/v1/users/u/{route}", json=body), 409, "stripe_not_set_up")


def test_secret_key_is_in_no_answer_log_or_event(shop, sqlite_path):
    wrong = {**settings_for(shop.fake), "RUNTAB_STRIPE_SECRET_KEY": "sk_test_verysecret1234"}
    with Server(sqlite_path, **wrong) as server:
        failed = Client(server.url).checkout(plan="pro")
        assert "AuthenticationError" in error(failed, 502, "stripe_failed")["message"]
    said = runtab("stripe", "check", "--db", sqlite_path, status=2, **wrong).stderr
    assert "1234" not in failed.text + said
    assert "sk_test" not in server.output + failed.text + said
