"""Takes payment for an order."""

from dataclasses import dataclass
from uuid import uuid4

from shop.gateway import Gateway, Receipt
from shop.retry import with_retries


@dataclass(frozen=True)
class Order:
    number: int
    customer: str
    cents: int


def checkout(order: Order, gateway: Gateway) -> Receipt:
    if order.cents <= 0:
        raise ValueError(f"order {order.number} has nothing to pay")

    def attempt() -> Receipt:
        key = uuid4().hex
        return gateway.charge(key, order.number, order.cents)

    return with_retries(attempt)
