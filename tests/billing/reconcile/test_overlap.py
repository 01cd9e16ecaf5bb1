"""Files that overlap, and other ways in which a bill could be misread without a word."""

import pytest

from tests.support.client import ok, record

FOCUS = "BilledCost,BillingCurrency,ChargePeriodStart,ChargeCategory,ProviderName,ServiceName\n"
COST = "usage_date_utc,workspace,cost_usd\n"
USAGE = "usage_date_utc,model_version,usage_input_tokens_no_cache,usage_output_tokens\n"
BUCKET = "1770681600,1770768000"
IDLE = f"start_time,end_time,start_time_iso,end_time_iso\n{BUCKET},,\n"
MAPPED = {"columns": {"date": "d", "amount": "a"}, "amountUnit": "dollars"}


def send(api, *texts, **options):
    files = [{"name": f"my bill {n}.csv", "text": text} for n, text in enumerate(texts)]
    return api.post("/v1/reconciliations", json={"files": files, **options})


def usage(*times):
    return USAGE + "".join(f"2026-02-10{at},claude-haiku-4-5,1000000,0\n" for at in times)


@pytest.mark.parametrize(
    ("early", "late", "dollars", "is_replaced"),
    [
        (
            FOCUS + "100,USD,2026-01-15,Usage,AWS,Bedrock\n",
            FOCUS + "50,USD,2026-02-15,Usage,AWS,Bedrock\n-1,USD,2026-01-15,Credit,AWS,Bedrock\n",
            149,
            False,
        ),
        (f"start_time,end_time,amount_value\n{BUCKET},40\n", IDLE, 40, False),
        (f"start_time,end_time,model,input_tokens\n{BUCKET},gpt-4o,400000\n", IDLE, 1, False),
        (usage(""), usage(" 12:00"), 1, True),
        (usage(" 12:00"), usage(""), 1, True),
        (usage(" 00:00", " 01:00"), usage(" 12:00"), 3, False),
        (COST + "2026-02-10,a,1\n", COST + "2026-02-10,b,2\n", 3, False),
        (COST + "2026-02-10,a,1\n2026-02-10,b,4\n", COST + "2026-02-10,b,2\n", 3, True),
    ],
)
def test_a_later_file_replaces_only_what_it_repeats(api, early, late, dollars, is_replaced):
    answer = ok(send(api, early, late))
    assert answer["billedMicros"] == dollars * 10**6
    assert any("replaced 1 row of my bill 0.csv" in each for each in answer["notes"]) == is_replaced


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["d,a,Currency\n2026-02-10,1,EUR\n"], MAPPED, "in EUR"),
        (
            ["d,Cost (EUR)\n2026-02-10,1\n"],
            MAPPED | {"columns": {"date": "d", "amount": "Cost (EUR)"}},
            "in EUR",
        ),
        ([COST + "9999-12-31,a,1\n"], {}, "my bill 0.csv: line 2: has a date outside"),
        ([COST + "2026-02-10,a,1\n1999-12-31,a,1\n"], {}, "line 3: has a date outside"),
        ([COST + "2026-02-10,a,1\n2062-02-10,a,1\n"], {}, "line 3: makes the period"),
        ([COST + "2026-02-10,a,1\n", COST + "2062-02-10,a,1\n"], {}, "three years"),
    ],
)
def test_a_doubtful_bill_is_refused(api, texts, options, message):
    response = send(api, *texts, **options)
    assert response.is_client_error
    assert message in response.text


@pytest.mark.parametrize(
    ("text", "options", "day"),
    [
        ("d,a\n2026-02-10,1\n", MAPPED, "2026-02-10"),
        ("d,a\n2026-02-10 00:30,1\n", MAPPED, "2026-02-09"),
        (COST + "2026-02-10 00:30,a,1\n", {}, "2026-02-10"),
    ],
)
def test_a_zone_moves_only_local_clock_times(api, text, options, day):
    assert ok(send(api, text, timeZone="Europe/Berlin", **options))["periodStart"][:10] == day


@pytest.mark.parametrize("provider", ["aws", "Bedrock", "amazon-bedrock"])
def test_a_cloud_goes_by_any_of_its_names(api, provider):
    ok(api.record(record("a", "2026-02-10T12:00:00Z", 5_000_000, provider="bedrock")))
    assert ok(send(api, "d,a\n2026-02-10,5\n", provider=provider, **MAPPED))["gapMicros"] == 0


def test_rows_of_one_request_are_summed(api):
    counts = {"inputTokens": 10, "outputTokens": 20, "responseId": "r"}
    ok(api.record(record("a", "2026-02-10T12:00:00Z", 3_000_000, **counts)))
    text = "d,a,u,t,r\n2026-02-10,1,input,10,r\n2026-02-10,2,output,20,r\n"
    columns = {"date": "d", "amount": "a", "unit": "u", "tokens": "t", "request": "r"}
    for texts in ([text], [text, text + "\n"]):
        answer = ok(send(api, *texts, columns=columns, amountUnit="dollars"))
        assert (answer["billedMicros"], answer["findings"]) == (3_000_000, [])


def test_a_blank_reason_is_refused(api):
    found = ok(send(api, COST + "2026-02-10,a,1\n"))["id"]
    assert api.post(f"/v1/reconciliations/{found}/accept", json={"reason": " "}).is_client_error
