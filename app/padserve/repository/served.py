"""The models that a server process runs, by name."""

import asyncio
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from padserve.gateway.metrics import GatewayMetrics, collect_gateways
from padserve.gateway.model import GatewayModel
from padserve.gateway.rule import RuleFile
from padserve.models.kinds import LayersModel, LetterboxModel, NamedModel
from padserve.repository.folder import load_models
from padserve.service.local_models import NamedLetterbox, NamedPad, OnnxPad
from padserve.service.model import Model
from padserve.service.service import Service

if TYPE_CHECKING:
    from prometheus_client import Metric


class Repository:
    def __init__(self, service: Service) -> None:
        self.service, folder = service, service.settings.models
        service.models = {} if folder is None else load_models(folder, has_upstream=bool(service.settings.upstream))
        gateways = [name for name, definition in service.models.items() if isinstance(definition, RuleFile)]
        self._metrics = {name: GatewayMetrics(name, service.settings.metrics_dir) for name in gateways}
        self._models: dict[str, Model] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    def start(self) -> None:
        """The models are made anew for each event loop, since a gateway's connections belong to one."""
        self._loop = asyncio.get_running_loop()
        self._models = {"pad": OnnxPad(), **{name: self._run(each) for name, each in self.service.models.items()}}

    def get(self, name: str) -> Model | None:
        if self._loop is not self.service.loop:  # A mounted app hears of no start-up.
            self.start()
        return self._models.get(name)

    def find(self, name: str) -> Model:
        return self.get(name) or self._models[self.service.model(name, NamedModel).name]

    def listing(self) -> list[dict[str, Any]]:
        """A gateway's entry has what its upstream decides, too."""
        models = [(self.get(name), definition) for name, definition in self.service.models.items()]
        return [(model if isinstance(model, GatewayModel) else definition).to_json() for model, definition in models]

    async def close(self) -> None:
        self._loop = None
        await asyncio.gather(*(gateway.close() for gateway in self._gateways()))

    def collect(self) -> Iterator["Metric"]:
        """All of the server's metrics, as they are now."""
        self.service.publish_gauges()
        for gateway in self._gateways():
            gateway.publish_gauges()
        yield from self.service.metrics.collect()
        yield from collect_gateways(self._metrics)

    def _gateways(self) -> list[GatewayModel]:
        return [model for model in self._models.values() if isinstance(model, GatewayModel)]

    def _run(self, definition: NamedModel) -> Model:
        if isinstance(definition, LayersModel):
            return NamedPad(definition)
        if isinstance(definition, LetterboxModel):
            return NamedLetterbox(definition)
        assert isinstance(definition, RuleFile)
        return GatewayModel(self.service, definition, self._metrics[definition.name])
