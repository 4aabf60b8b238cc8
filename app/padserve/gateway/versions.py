"""Which versions of a model its upstream has, and how each one's metadata agrees with the file."""

import asyncio
import logging
from contextlib import suppress

from padserve.core.cache import BoundedCache
from padserve.errors import NotFound, PadError, UpstreamFailed
from padserve.formats.descriptions import VERSION, Description
from padserve.gateway.agreement import Agreement
from padserve.gateway.rule import RuleFile
from padserve.gateway.tables import PLAIN_VERSION
from padserve.gateway.upstreams.base import RefusalError, in_time
from padserve.gateway.upstreams.replicas import Replicas

log = logging.getLogger("padserve")
_REFRESH_SECONDS = 5.0


class Versions:
    """Each is known by the name that clients give it, which is empty for the default."""

    def __init__(self, file: RuleFile, replicas: Replicas) -> None:
        self._file, self._replicas = file, replicas
        self.has_answered = False
        """Whether the last batch was answered."""
        self._agreements: BoundedCache[str, Agreement] = BoundedCache(64)
        self._asking: dict[str, asyncio.Task[Agreement | PadError]] = {}
        self._last_warning: str | None = None

    def known(self, version: str) -> Agreement | None:
        """None where it is worth asking again."""
        agreement = self._agreements.get(version)
        # A model that is still loading has no metadata yet, but one that answers without any never will.
        if agreement is None or agreement.fault or (agreement.why_undescribed and not self.has_answered):
            return None
        return agreement

    @property
    def fault(self) -> str | None:
        """How the file disagrees with the default version's metadata, if it does."""
        return self._agreements[""].fault if "" in self._agreements else None

    def forget(self) -> None:
        """For when the upstream has failed, since it may come back with another model."""
        self._agreements.clear()

    async def keep_asking(self) -> None:
        while True:
            for version in {"", *self._agreements}:
                with suppress(PadError):
                    await self.ask(version)
            await asyncio.sleep(_REFRESH_SECONDS)

    async def ask(self, version: str) -> Agreement:
        """Afresh. Callers at the same time share one request."""
        if version not in self._asking:
            self._asking[version] = task = asyncio.create_task(self._ask_once(version))
            task.add_done_callback(lambda _: self._asking.pop(version))
        answer = await asyncio.shield(self._asking[version])
        if isinstance(answer, PadError):
            raise answer.fresh()
        return answer

    def close(self) -> None:
        for task in self._asking.values():
            task.cancel()

    async def _ask_once(self, version: str) -> Agreement | PadError:
        """An error is returned, since a task that raised it would keep the frames of all who waited."""
        try:
            agreement = await (self._named(version) if version else self._described(self._file.rule.upstream.version))
        except PadError as error:
            if isinstance(error, UpstreamFailed | NotFound):
                self._agreements.pop(version, None)
            return error.fresh()
        if agreement != self._agreements.get(version):  # Otherwise the plans that were made under it stay.
            self._agreements.remember(version, agreement)
        if not version:
            self._warn(agreement.fault or agreement.input_warning or agreement.limit_warning)
        return self._agreements[version]

    async def _named(self, version: str) -> Agreement:
        """Some servers list their versions, and others show that they have one by describing it.

        Where the upstream shows no sign of versions, any is the default.
        """
        default = await self.ask("")
        listed = [*dict.fromkeys([*default.metadata.versions, *(v for each in self._replicas for v in each.versions)])]
        if PLAIN_VERSION.fullmatch(version):
            own = await self._described(version)
            if own.metadata == Description():
                own = Agreement(self._file, default.metadata, version, own.why_undescribed)
            listed = list(own.metadata.versions) if not own.why_undescribed and own.metadata.versions else listed
            if version in listed if listed else not own.why_undescribed:
                return own
            if default.why_undescribed and version != VERSION:  # Only the upstream's answer can tell.
                return own
            if not listed:
                return default
        has = f"; it has {', '.join(listed[:20])}" if listed else ""
        raise NotFound(f"the upstream has no version {version[:40]!r} of {self._file.name}{has}")

    async def _described(self, version: str) -> Agreement:
        """By the first replica that can, of those that are most likely to."""
        failure: PadError | None = None
        for replica in self._replicas.serving(version):
            try:
                metadata = await in_time(replica.upstream.metadata(version), replica.upstream.timeout)
                return Agreement(self._file, metadata, version)
            except PadError as error:
                if not isinstance(failure, RefusalError):
                    failure = error.fresh()
        assert failure is not None
        if isinstance(failure, RefusalError):
            return Agreement(self._file, Description(), version, f"the upstream gives no metadata: {failure.message}")
        raise failure.fresh()

    def _warn(self, warning: str | None) -> None:
        if warning and warning != self._last_warning:
            log.warning(warning, extra={"fields": {"model": self._file.name}})
        self._last_warning = warning
