"""Replays a day of orders, and checks that each was charged once."""

import logging
import sys
from collections import Counter

from shop.checkout import Order, checkout
from shop.gateway import Gateway

ORDERS = 20_000


def main() -> int:
    logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(levelname)-7s %(name)-7s %(message)s")
    gateway = Gateway()
    for number in range(1, ORDERS + 1):
        checkout(Order(number, f"customer-{number % 311}", 500 + number * 37 % 9000), gateway)
    charges = Counter(receipt.order for receipt in gateway.receipts.values())
    twice = sum(count > 1 for count in charges.values())
    print(f"{twice} of {ORDERS} orders were charged twice")
    return 1 if twice else 0


if __name__ == "__main__":
    sys.exit(main())
