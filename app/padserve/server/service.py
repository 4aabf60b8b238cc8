"""What the requests of one server process share."""

import asyncio
import hashlib
import hmac
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

from padserve.backends.host import Device
from padserve.backends.pool import Pool
from padserve.core.cache import BoundedCache
from padserve.core.descriptor import Descriptor
from padserve.errors import TooLarge, Unauthorized
from padserve.models.named import NamedModel, find_model, load_models
from padserve.server.budget import Budget
from padserve.server.buffers import Buffers
from padserve.server.metrics import Metrics
from padserve.server.settings import Settings

_CHORE_SECONDS = 0.25


class Service:
    def __init__(self, settings: Settings, routes: Sequence[str], find_devices: Callable[[], list[Device]]) -> None:
        self.settings = settings
        self.models = {} if settings.models is None else load_models(settings.models)
        self.budget = Budget(settings.max_inflight_bytes, settings.queue_timeout)
        self.buffers = Buffers(settings.max_inflight_bytes)
        self.metrics = Metrics(routes, settings.metrics_dir)
        self.orders: BoundedCache[Hashable, Any] = BoundedCache(512)
        """Validated requests, by all of their bytes but the tensor's."""
        self.data_spans: BoundedCache[Hashable, tuple[int, int]] = BoundedCache(512)
        """Where the tensor lay in the last body of this length."""
        self.seen_once: BoundedCache[int, None] = BoundedCache(4096)
        self.in_progress = 0
        self.is_draining = False
        self.is_benchmarking = False
        self.key_digest = settings.api_key and hashlib.sha256(settings.api_key.get_secret_value().encode()).digest()
        self._find_devices = find_devices
        self.chores_loop: asyncio.AbstractEventLoop | None = None

    @cached_property
    def pool(self) -> Pool:
        settings = self.settings
        return Pool(settings.kernel_threads, self._find_devices, settings.queue_timeout, settings.device_timeout)

    @property
    def state(self) -> str:
        return "draining" if self.is_draining else "ok" if self.pool.tested.is_set() else "starting"

    def start(self) -> None:
        """At start-up; or at the first request, since a mounted app hears of no start-up."""
        self.chores_loop = asyncio.get_running_loop()
        self._do_chores(self.chores_loop)

    def close(self) -> None:
        self.chores_loop = None
        self.pool.close()
        del self.pool

    def check_key(self, authorization: bytes) -> None:
        scheme, _, key = authorization.partition(b" ")
        # Digests have one length, so the time taken says nothing of the key's.
        is_right = hmac.compare_digest(hashlib.sha256(key.strip()).digest(), self.key_digest or b"")
        if not is_right or scheme.lower() != b"bearer":
            raise Unauthorized("this server needs its key, as the header Authorization: Bearer KEY")

    def check_output(self, tensor: Descriptor, what: str = "the output") -> None:
        if tensor.nbytes > (limit := self.settings.max_output_bytes):
            raise TooLarge(
                f"{what} would be {tensor.nbytes} bytes ({tensor.dtype} of shape {list(tensor.shape)}), "
                f"past the limit of {limit}"
            )

    def model(self, name: str) -> NamedModel:
        return find_model(self.models, name)

    def publish_gauges(self) -> None:
        gauges = {
            "inflight_bytes": self.budget.held,
            "pooled_bytes": self.buffers.nbytes,
            "queue_depth": self.budget.waiting + self.pool.queued,
            "requests_in_progress": self.in_progress,
            "workers": 1,
        }
        self.metrics.set_gauges(gauges, {status.name for status in self.pool.statuses() if status.available})

    def _do_chores(self, loop: asyncio.AbstractEventLoop) -> None:
        if loop is self.chores_loop:
            self.buffers.expire()
            self.publish_gauges()
            loop.call_later(_CHORE_SECONDS, self._do_chores, loop)
