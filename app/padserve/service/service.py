"""What the requests of one server process share."""

import asyncio
import hashlib
import hmac
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from padserve.backends.discovery import Device
from padserve.backends.probe import list_safe_devices
from padserve.backends.registry import Registry
from padserve.backends.supervisor import Timeouts
from padserve.core.cache import BoundedCache, Sightings
from padserve.core.descriptor import Descriptor
from padserve.errors import TooLarge, Unauthorized
from padserve.models.kinds import Kind, NamedModel, find_model
from padserve.service.budget import Budget
from padserve.service.buffers import Buffers
from padserve.service.metrics import Metrics
from padserve.service.pool import Pool
from padserve.service.settings import Settings

FindDevices = Callable[[], list[Device]]
UPKEEP_SECONDS = 0.25


class KnownRequests(BoundedCache[Hashable, Any]):
    """The service's one cache: what was made of a request, under all of the request that it was made of.

    Entries depend on the models, so a new cache replaces this one when those are loaded again.
    """

    def __init__(self) -> None:
        super().__init__(4096)
        self.sightings = Sightings()
        self.heads: BoundedCache[Hashable, Any] = BoundedCache(4096)
        """Parsed HTTP heads. They are many and cheap, so they are kept apart, and push out no validated request."""


class Service:
    def __init__(self, settings: Settings, routes: Sequence[str], find_devices: FindDevices | None = None) -> None:
        """`routes` are the names under which the doors count their requests."""
        self.settings = settings
        self.models: Mapping[str, NamedModel] = {}
        """What the files of `--models` define."""
        self.budget = Budget(settings.max_inflight_bytes, settings.queue_timeout)
        self.buffers = Buffers(settings.max_inflight_bytes)
        self.metrics = Metrics(routes, settings.metrics_dir)
        self.known = KnownRequests()
        self.in_progress = self.waiting_at_doors = 0
        self.is_draining = False
        self.is_benchmarking = False
        self.loop: asyncio.AbstractEventLoop | None = None
        self._key_digest = settings.api_key and hashlib.sha256(settings.api_key.get_secret_value().encode()).digest()
        self.has_key = bool(self._key_digest)
        self.has_plain_replies = not (settings.access_log or settings.compress_replies or settings.cors_origin)
        """Whether a reply with status 200 needs nothing but to be written and counted."""
        self._find_devices = find_devices or partial(list_safe_devices, settings.opencl_device, settings.kernel_threads)

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.settings.kernel_threads, self.settings.queue_timeout)

    @cached_property
    def registry(self) -> Registry:
        settings = self.settings
        timeouts = Timeouts(max(settings.queue_timeout, UPKEEP_SECONDS), settings.device_timeout)
        registry = Registry(settings.kernel_threads, self._find_devices, timeouts)
        registry.test_host_backends()
        threading.Thread(target=registry.open_devices, name="padserve-start", daemon=True).start()
        return registry

    @property
    def state(self) -> str:
        return "draining" if self.is_draining else "ok" if self.registry.tested.is_set() else "starting"

    def start(self) -> None:
        """Called at start-up, or else at the first request, since a mounted app hears of no start-up."""
        self.loop = asyncio.get_running_loop()
        self._keep_up(self.loop)

    def close(self) -> None:
        self.loop = None
        self.pool.close()
        self.registry.close()
        del self.pool, self.registry

    def is_its_key(self, authorization: bytes) -> bool:
        scheme, _, key = authorization.partition(b" ")
        # Digests have one length, so the time taken says nothing of the key's.
        is_right = hmac.compare_digest(hashlib.sha256(key.strip()).digest(), self._key_digest or b"")
        return is_right and scheme.lower() == b"bearer"

    def check_key(self, authorization: bytes) -> None:
        if not self.has_key or self.is_its_key(authorization):
            return
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() != b"bearer" or not key.strip():
            raise Unauthorized("this server needs its key, as the header Authorization: Bearer KEY")
        raise Unauthorized("the key in the header Authorization is not this server's key")

    def check_body(self, size: int) -> None:
        if size > (limit := self.settings.max_body_bytes):
            raise TooLarge(f"the body has {size} bytes or more, past the limit of {limit}")

    def check_output(self, tensor: Descriptor, what: str = "the output") -> None:
        if tensor.nbytes > (limit := self.settings.max_output_bytes):
            raise TooLarge(
                f"{what} would be {tensor.nbytes} bytes ({tensor.dtype} of shape {list(tensor.shape)}), "
                f"past the limit of {limit}"
            )

    def model(self, name: str, kind: type[Kind]) -> Kind:
        return find_model(self.models, name, kind)

    def publish_gauges(self) -> None:
        gauges = {
            "inflight_bytes": self.budget.held,
            "pooled_bytes": self.buffers.nbytes,
            "queue_depth": self.waiting_at_doors + self.budget.waiting + self.pool.queued + self.registry.queued,
            "requests_in_progress": self.in_progress,
            "workers": 1,
        }
        self.metrics.set_gauges(gauges, {status.name for status in self.registry.statuses() if status.available})

    def _keep_up(self, loop: asyncio.AbstractEventLoop) -> None:
        if loop is self.loop:
            self.buffers.expire()
            self.publish_gauges()
            loop.call_later(UPKEEP_SECONDS, self._keep_up, loop)
