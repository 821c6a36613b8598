"""A stand-in for the card gateway, which behaves as docs/gateway.md says."""

import logging
from dataclasses import dataclass

log = logging.getLogger("gateway")

# One reply in this many is lost on its way back.
LOST_REPLY_EVERY = 997


class GatewayTimeout(Exception):
    """No reply came. The charge may have gone through."""


@dataclass(frozen=True)
class Receipt:
    order: int
    cents: int


class Gateway:
    def __init__(self) -> None:
        self.receipts: dict[str, Receipt] = {}
        self.requests: int = 0

    def charge(self, key: str, order: int, cents: int) -> Receipt:
        self.requests += 1
        if key in self.receipts:
            log.info("order %d: key seen before, not charged again", order)
        else:
            self.receipts[key] = Receipt(order, cents)
            log.info("order %d: charged %.2f with key %s", order, cents / 100, key[:12])
        if self.requests % LOST_REPLY_EVERY == 0:
            raise GatewayTimeout(f"order {order}: no reply in 30 s")
        return self.receipts[key]
