from tests.support.client import DOLLAR


def test_top_up_is_granted_once_and_only_when_paid(any_shop):
    shop = any_shop
    session = shop.buy(paid=False)
    shop.settle()
    assert shop.api.credits() == 0
    shop.fake.settle_checkout(session["id"])
    deliveries = shop.fake.take_webhooks()
    for _ in range(2):
        shop.deliver(deliveries)
        shop.wait(1000)
        assert shop.api.credits() == 25 * DOLLAR


def test_refund_takes_back_its_share_even_if_it_is_heard_of_first(shop):
    payment = shop.buy()["payment_intent"]
    shop.fake.take_webhooks()
    shop.fake.refund(payment, 500)
    shop.settle()
    assert shop.api.credits() == 20 * DOLLAR
    shop.api.run(9 * DOLLAR)
    shop.fake.refund(payment, 2000)
    shop.settle()
    assert shop.api.credits() == -8 * DOLLAR


def test_dispute_takes_the_credit_until_it_is_won(shop):
    payment = shop.buy()["payment_intent"]
    shop.settle()
    shop.api.run(11 * DOLLAR)
    shop.fake.dispute(payment, "needs_response")
    shop.settle()
    assert shop.api.credits() == -10 * DOLLAR
    shop.fake.dispute(payment, "won")
    shop.settle()
    assert shop.api.credits() == 15 * DOLLAR
