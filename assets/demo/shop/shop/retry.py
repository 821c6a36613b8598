"""Tries again when the gateway doesn't answer."""

import logging
from typing import Callable

from shop.gateway import GatewayTimeout, Receipt

log = logging.getLogger("retry")

MAX_ATTEMPTS = 3


def with_retries(attempt: Callable[[], Receipt]) -> Receipt:
    for _ in range(MAX_ATTEMPTS - 1):
        try:
            return attempt()
        except GatewayTimeout as error:
            log.warning("GatewayTimeout: %s; trying again", error)
    return attempt()
