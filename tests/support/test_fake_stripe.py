import pytest
import stripe

from tests.support.fake_stripe import FakeStripe, Faults
from tests.support.fake_stripe.schemas import SCHEMAS
from tests.support.nodes import Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def fake(clock, monkeypatch):
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    with FakeStripe(clock) as fake:
        yield fake


@pytest.fixture
def v1(fake):
    return stripe.StripeClient(fake.secret_key, base_addresses={"api": fake.url}).v1


def item(customer, amount=100):
    return {"customer": customer, "amount": amount, "currency": "usd"}


def test_a_wrong_key_is_quoted_in_part(fake):
    client = stripe.StripeClient("sk_test_not_this_one", base_addresses={"api": fake.url})
    with pytest.raises(stripe.AuthenticationError, match=r"sk_test_\*+_one"):
        client.v1.prices.list()


@pytest.mark.skipif(not SCHEMAS.exists(), reason="the request schemas are absent")
@pytest.mark.parametrize("params", [{"colour": "red"}, {"status": "sleeping"}])
def test_parameters_outside_the_schema_are_refused(v1, params):
    with pytest.raises(stripe.InvalidRequestError):
        v1.subscriptions.list(params)


def test_a_key_replays_even_a_500_for_a_day(fake, v1, clock):
    customer, key = fake.add_customer(), {"idempotency_key": "k"}
    fake.fail_next("error_after_write", "POST", "/v1/invoiceitems")
    for _ in range(2):
        with pytest.raises(stripe.APIError):
            v1.invoice_items.create(item(customer), key)
    with pytest.raises(stripe.IdempotencyError):
        v1.invoice_items.create(item(customer, 5), key)
    assert len(fake.items) == 1
    clock.advance(days=1)
    fake.fail_next("lost_reply", "POST", "/v1/invoiceitems")
    with pytest.raises(stripe.APIConnectionError):
        v1.invoice_items.create(item(customer), key)
    v1.invoice_items.create(item(customer), key)
    assert len(fake.items) == 2


def test_a_renewal_collects_pending_items_and_prorations(fake, v1, clock):
    customer = fake.add_customer()
    name = fake.subscribe(customer, fake.add_price(1000))
    made = [v1.invoice_items.create(item(customer)).id for _ in range(12)]
    listed = v1.invoice_items.list({"customer": customer, "pending": True})
    assert [row.id for row in listed.auto_paging_iter()] == made[::-1]
    [held] = v1.subscriptions.list({"expand": ["data.customer"]}).data[0]["items"].data
    v1.subscriptions.update(name, {"items": [{"id": held.id, "price": fake.add_price(2000)}]})
    fake.decline(customer)
    clock.advance(days=31)
    fake.tick()
    [draft] = v1.invoices.list({"status": "draft"}).data
    assert (draft.total, draft.lines.has_more) == (4200, True)
    assert len(list(v1.invoices.line_items.list(draft.id).auto_paging_iter())) == 15
    clock.advance(3600)
    fake.tick()
    assert fake.subscriptions[name]["status"] == "past_due"
    fake.decline(customer, False)
    assert fake.subscriptions[name]["status"] == "active"
    fake.cancel(name, at_period_end=True)
    clock.advance(days=31)
    fake.tick()
    assert v1.subscriptions.list().data == []


@pytest.mark.parametrize(("with_card", "status"), [(True, "paid"), (False, "open")])
def test_a_standalone_invoice_needs_the_card_named(fake, v1, with_card, status):
    customer = fake.add_customer()
    name = fake.subscribe(customer, fake.add_price(1000), trial_days=7)
    lines = {"lines": [{"invoice_item": v1.invoice_items.create(item(customer)).id}]}
    fake.cancel(name)
    card = fake.subscriptions[name]["default_payment_method"] if with_card else None
    invoice = v1.invoices.create({"customer": customer, "default_payment_method": card}).id
    v1.invoices.add_lines(invoice, lines)
    v1.invoices.finalize_invoice(invoice, {"auto_advance": True})
    with pytest.raises(stripe.InvalidRequestError, match="draft"):
        v1.invoices.add_lines(invoice, lines)
    fake.tick()
    assert fake.invoices[invoice]["status"] == status


@pytest.mark.parametrize("mode", ["payment", "subscription"])
def test_a_late_checkout_payment_is_announced_by_signed_webhooks(fake, v1, mode):
    price = fake.add_price(900, interval="month" if mode == "subscription" else None)
    params = {"mode": mode, "success_url": "https://example.com", "customer": fake.add_customer()}
    session = v1.checkout.sessions.create(
        params | {"line_items": [{"price": price, "quantity": 1}]}
    )
    fake.complete_checkout(session.id, paid=False)
    assert not fake.charges
    fake.settle_checkout(session.id)
    [charge] = v1.charges.list().data
    fake.refund(charge.payment_intent, 400)
    fake.dispute(charge.payment_intent, "lost")
    assert v1.disputes.list({"charge": charge.id}).data[0].status == "lost"
    assert v1.events.list({"types": ["charge.refunded"]}).data[0].data.object.amount_refunded == 400
    fake.faults = Faults(seed=1, webhook_doubled=1, reorder=1)
    delivered = [
        stripe.Webhook.construct_event(body, headers["Stripe-Signature"], fake.webhook_secret).id
        for body, headers in fake.take_webhooks()
    ]
    assert sorted(delivered) == sorted([*fake.events] * 2)


def test_a_lookup_key_moves_only_when_asked(v1):
    v1.products.create({"id": "pro", "name": "Pro"})
    params = {"product": "pro", "currency": "usd", "unit_amount": 1, "lookup_key": "pro"}
    v1.prices.create(params)
    with pytest.raises(stripe.InvalidRequestError):
        v1.prices.create(params)
    newer = v1.prices.create(params | {"transfer_lookup_key": True})
    assert [price.id for price in v1.prices.list({"lookup_keys": ["pro"]})] == [newer.id]
