from .invoice_items import item_subscription


def pricing(price):
    return {
        "type": "price_details",
        "price_details": {"price": price["id"], "product": price["product"]},
        "unit_amount_decimal": price["unit_amount_decimal"],
    }


def plan_line(subscription):
    [item] = subscription["items"]["data"]
    price, on_trial = item["price"], subscription["status"] == "trialing"
    return {
        "amount": 0 if on_trial else price["unit_amount"] * item["quantity"],
        "description": "Trial period" if on_trial else f"{item['quantity']} x {price['product']}",
        "discountable": True,
        "metadata": dict(subscription["metadata"]),
        "parent": _parent(
            "subscription_item_details",
            invoice_item=None,
            proration=False,
            subscription=subscription["id"],
            subscription_item=item["id"],
        ),
        "period": {"start": item["current_period_start"], "end": item["current_period_end"]},
        "pricing": pricing(price),
        "quantity": item["quantity"],
    }


def item_line(item):
    kept = ("amount", "description", "discountable", "metadata", "period", "pricing", "quantity")
    details = {"invoice_item": item["id"], "proration": item["proration"]}
    if item["proration"]:
        parent = _parent(
            "subscription_item_details", **details, **item["parent"]["subscription_details"]
        )
    else:
        parent = _parent("invoice_item_details", **details, subscription=item_subscription(item))
    return {name: item[name] for name in kept} | {"parent": parent}


def _parent(kind, **details):
    empty = {"invoice_item_details": None, "subscription_item_details": None}
    return empty | {"type": kind, kind: details}
