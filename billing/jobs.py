"""What a server does in the background. Each job is safe to run on every node at once."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from threading import Event, Thread

from billing.alerts import endpoint_from, send_alerts
from billing.prices import price_unpriced
from billing.revenue import review_accounts
from billing.service import Service
from ledger.errors import LedgerUnavailable
from projections.config import config_of

logger = logging.getLogger("runtab")


class Jobs:
    def __init__(self, service: Service, settings: Mapping[str, str]) -> None:
        self._service = service
        self._stopping = Event()
        self._priced_at_version: int | None = None
        jobs: list[tuple[Callable[[], object], float]] = [  # With the seconds between runs.
            (service.reports.catch_up, 0.2),
            (service.guards.refresh, 0.5),
            (partial(review_accounts, service), 30),
            (self._finish_pricing, 60),
        ]
        if endpoint := endpoint_from(settings):
            jobs.append((partial(send_alerts, service, endpoint), 0.5))
        self._threads = [Thread(target=self._repeat, args=job, daemon=True) for job in jobs]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join(timeout=5)

    def _repeat(self, job: Callable[[], object], pause_seconds: float) -> None:
        while not self._stopping.wait(pause_seconds):
            try:
                job()
            except LedgerUnavailable as error:
                logger.warning("A background job is waiting for the ledger: %s", error.message)
                self._stopping.wait(1)
            except Exception:
                logger.exception("A background job failed")
                self._stopping.wait(10)

    def _finish_pricing(self) -> None:
        """Whoever set a price may have died before all that waited for it was priced."""
        version = self._service.run(lambda tx: config_of(tx).version)
        if version != self._priced_at_version:
            price_unpriced(self._service)
            self._priced_at_version = version
