"""The models that a server process runs, by name, and the server behind it that has the others."""

import asyncio
import logging
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from padserve.errors import PadError
from padserve.formats.urls import Protocol, protocol_of
from padserve.gateway.metrics import GatewayMetrics, collect_gateways
from padserve.gateway.model import GatewayModel
from padserve.gateway.rule import RuleFile
from padserve.gateway.upstreams.connecting import connect_server
from padserve.gateway.upstreams.passing import Destination, check_name
from padserve.gateway.upstreams.replicas import Replicas
from padserve.models.kinds import LayersModel, LetterboxModel, NamedModel
from padserve.repository.folder import Folder
from padserve.service.budget import Share
from padserve.service.local_models import NamedLetterbox, NamedPad, OnnxPad
from padserve.service.model import Model
from padserve.service.service import UPKEEP_SECONDS, KnownRequests, Service

if TYPE_CHECKING:
    from prometheus_client import Metric

log = logging.getLogger("padserve")
_WATCH_SECONDS = 0.5


class Repository:
    def __init__(self, service: Service) -> None:
        self.service, settings = service, service.settings
        self._folder = None if settings.models is None else Folder(settings.models, bool(settings.upstream))
        service.models = self._folder.read_strictly() if self._folder else {}
        self._passing_shares: WeakValueDictionary[str, Share] = WeakValueDictionary()
        self._metrics: dict[str, GatewayMetrics] = {}
        self._models: dict[str, Model] = {}
        self._servers: dict[Protocol, Replicas] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        """Makes the models and connections for the running event loop. Another loop needs another start."""
        self._loop, self._reading, settings = asyncio.get_running_loop(), asyncio.Lock(), self.service.settings
        self._models = {"pad": OnnxPad(), **{name: self._run(each) for name, each in self.service.models.items()}}
        for protocol in set(map(protocol_of, settings.upstream)):
            urls = [url for url in settings.upstream if protocol_of(url) == protocol]
            self._servers[protocol] = connect_server(settings, urls)
            self._begin(self._servers[protocol].keep_checking())
        if self._folder:
            self._begin(self._keep_publishing())
        if self._folder and settings.watch_models:
            self._begin(self._keep_watching(self._folder))

    def get(self, name: str) -> Model | None:
        self._start_if_needed()
        return self._models.get(name)

    def find(self, name: str) -> Model:
        return self.get(name) or self._models[self.service.model(name, NamedModel).name]

    def listing(self) -> list[dict[str, Any]]:
        """The entries of `/v1/models`. A gateway's comes from the running model, which knows its upstream."""
        models = [(self.get(name), definition) for name, definition in self.service.models.items()]
        return [(model if isinstance(model, GatewayModel) else definition).to_json() for model, definition in models]

    async def destination(self, protocol: Protocol, model: Model | None, name: str, version: str) -> Destination | None:
        """Where a request that padserve does not answer goes. `name` is empty for one about the whole server."""
        self._start_if_needed()
        behind, timeout = self._servers.get(protocol, ()), self.service.settings.upstream_timeout
        if isinstance(model, GatewayModel):
            is_behind = set(model.file.rule.upstream.url) <= set(self.service.settings.upstream)
            to = await model.destination(protocol, version, behind if is_behind else ())
            return to and to._replace(timeout=min(to.timeout, timeout))
        return Destination(behind, check_name(name), check_name(version), timeout) if behind and not model else None

    def share_of(self, name: str) -> Share:
        """The share of the memory budget for requests that pass through to the upstream's model of that name."""
        return self._passing_shares.setdefault(name, Share())

    def reload(self) -> None:
        """Reads every file again, soon."""
        if self._folder and self._loop:
            self._begin(self._read_again(self._folder, only_changed=False))

    async def close(self) -> None:
        self._loop = None
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(gateway.close() for gateway in self._gateways().values()))
        await asyncio.gather(*(servers.close() for servers in self._servers.values()))

    def collect(self) -> Iterator["Metric"]:
        """All of the server's metrics, as they are now."""
        self._start_if_needed()
        self.service.publish_gauges()
        self._publish_gauges()
        yield from self.service.metrics.collect()
        yield from collect_gateways({name: self._metrics[name] for name in self._gateways()})

    def _start_if_needed(self) -> None:
        if self._loop is not self.service.loop:  # A mounted app hears of no start-up.
            self.start()

    def _gateways(self) -> dict[str, GatewayModel]:
        return {name: model for name, model in self._models.items() if isinstance(model, GatewayModel)}

    def _run(self, definition: NamedModel) -> Model:
        if isinstance(definition, LayersModel):
            return NamedPad(definition)
        if isinstance(definition, LetterboxModel):
            return NamedLetterbox(definition)
        assert isinstance(definition, RuleFile)
        if definition.name not in self._metrics:  # They count on when the file is loaded again.
            self._metrics[definition.name] = GatewayMetrics(definition.name, self.service.settings.metrics_dir)
        return GatewayModel(self.service, definition, self._metrics[definition.name])

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def _publish_gauges(self) -> None:
        for gateway in self._gateways().values():
            gateway.publish_gauges()

    async def _keep_publishing(self) -> None:
        while True:
            self._publish_gauges()
            await asyncio.sleep(UPKEEP_SECONDS)

    async def _keep_watching(self, folder: Folder) -> None:
        """Reloads a change once two looks in a row agree on it, so that no file is read half written."""
        last = folder.stamps
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            with suppress(PadError):  # The folder itself may be in the middle of a swap.
                before, last = last, await asyncio.to_thread(folder.look)
                if last == before != folder.stamps:
                    await self._read_again(folder, only_changed=True)

    async def _read_again(self, folder: Folder, only_changed: bool) -> None:
        async with self._reading:
            try:
                errors = await asyncio.to_thread(folder.read, only_changed)
            except PadError as error:
                errors = [error]
            for each in errors:
                log.error("%s; its models stay as they were", each.message)
            self._swap(folder.models)

    def _swap(self, definitions: Mapping[str, NamedModel]) -> None:
        """Serves these models from now on. A replaced model still answers the requests that it has admitted."""
        old, service = self._models, self.service
        loaded = {name: self._run(each) for name, each in definitions.items() if each is not service.models.get(name)}
        removed = [name for name in service.models if name not in definitions]
        self._models = {name: loaded.get(name) or old[name] for name in ("pad", *definitions)}
        service.models, service.known = definitions, KnownRequests()
        for name in (*loaded, *removed):
            if isinstance(retired := old.get(name), GatewayModel):
                self._begin(retired.close_when_idle())
        log.info("the models were read again", extra={"fields": {"loaded": list(loaded), "removed": removed}})
