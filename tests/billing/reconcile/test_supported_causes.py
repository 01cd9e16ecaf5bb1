"""No cause is named that the data cannot support."""

import pytest

from tests.billing.reconcile.test_causes import causes, real_causes, reconcile
from tests.support.client import allowance, ok, record

AT, DAY = "2026-02-01T12:00:00Z", "1769904000,1769990400"
COSTS = "usage_date_utc,model,token_type,cost_usd,cost_type\n"
USAGE = "usage_date_utc,model_version,usage_input_tokens_no_cache,usage_output_tokens\n"
OPENAI_USAGE = "start_time,end_time,model,input_tokens,output_tokens\n"


def openai(model, tokens):
    return record(model, AT, provider="openai", model=model, inputTokens=tokens)


def test_dated_versions_keep_their_own_prices(api):
    models = ["gpt-4o-2024-05-13", "gpt-4o-2024-08-06"]
    ok(api.record(*(openai(model, 100_000) for model in models)))
    rows = "".join(f"{DAY},{model},100000,0\n" for model in models)
    assert causes(reconcile(api, OPENAI_USAGE + rows)) == {}


@pytest.mark.parametrize(
    ("tokens", "found"), [(300_000, {}), (301_000, {"unreported_usage": 3000})]
)
def test_long_context_keeps_its_rate(api, tokens, found):
    ok(api.record(record("a", AT, inputTokens=300_000)))
    assert causes(reconcile(api, f"{USAGE}2026-02-01,claude-sonnet-4-5,{tokens},0")) == found


@pytest.mark.parametrize(
    ("ask", "dollars"),
    [
        ({"model": "gpt-4o"}, 0),
        ({"provider": "openai"}, 0),
        ({"model": "claude-sonnet-4-5"}, 10),
        ({}, 10),
    ],
)
def test_unreported_run_explains_a_plausible_part_of_its_providers_bill(api, clock, ask, dollars):
    ok(api.record(record("a", AT, 10**6)))
    api.plan(allowance(10**12))
    clock.set(AT)
    api.admit(**ask)
    found = causes(reconcile(api, COSTS + "2026-02-01,Claude Sonnet 4.5,output,900,token"))
    assert found.pop("unreported_usage", 0) == dollars * 10**6
    assert found == {"unexplained": (899 - dollars) * 10**6}


def test_steady_discount_is_not_an_incomplete_day(api):
    days = ["2026-02-01", "2026-02-02", "2026-02-03"]
    ok(api.record(*(record(day, f"{day}T00:30:00Z", outputTokens=100_000) for day in days)))
    bill = COSTS + "".join(f"{day},Claude Sonnet 4.5,output,1.20,token\n" for day in days)
    assert causes(reconcile(api, bill)) == {"unexplained": -900_000}


def test_uncounted_model_is_part_of_the_days_total(api):
    ok(api.record(openai("gpt-4o", 100_000), openai("text-embedding-3-large", 10**7)))
    costs = f"start_time,end_time,amount_value,amount_currency\n{DAY},{{}},usd".format
    usage = f"{OPENAI_USAGE}{DAY},gpt-4o,100000,0"
    assert real_causes(reconcile(api, costs("1.55"), usage)) == {}
    assert real_causes(reconcile(api, costs("0.25"), usage)) == {"missing_from_bill": -1_300_000}


def price(api, model, dollars, tokens):
    costs = f"{COSTS}2026-02-01,{model},input_no_cache,{dollars},token"
    answer = reconcile(api, costs, f"{USAGE}2026-02-01,{model},{tokens},0")
    [found] = [each for each in answer["findings"] if each["cause"] == "price"]
    return found


def test_extra_tokens_do_not_dilute_the_ratio(api):
    ok(api.record(record("a", AT, 10**6, model="novel", inputTokens=10**6)))
    assert price(api, "novel", "2.40", 2 * 10**6)["detail"] == "1.200 times the ledger's price"


@pytest.mark.parametrize(
    ("tokens", "dollars", "rate"), [(229_005, "1.15", 5 * 10**6), (40, "0.00", None)]
)
def test_implied_rate_allows_for_rounding(api, tokens, dollars, rate):
    ok(api.record(record("a", AT, 500_000, model="novel", inputTokens=tokens)))
    assert price(api, "novel", dollars, tokens)["impliedMicrosPerMillion"] == rate


def test_requests_that_the_ledger_lacks_are_counted(api):
    used = {"model": "m", "provider": "openrouter", "inputTokens": 10}
    ok(api.record(record("a", AT, 1000, responseId="g0", **used)))
    header = "generation_id,created_at,cost_total,tokens_prompt,tokens_completion,model_permaslug"
    answer = reconcile(api, "\n".join([header, *(f"g{n},{AT},0.001,10,0,m" for n in range(3))]))
    assert [each["detail"] for each in answer["findings"]] == [
        "2 requests not in the ledger: g1, g2"
    ]
