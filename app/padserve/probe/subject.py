"""The model under trial. All requests to it go through here: one at a time, counted, and by the gateway's own code."""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

from pydantic import ByteSize

from padserve.core.descriptor import TensorSpec
from padserve.errors import InvalidRequest, NotFound, Overloaded, PadError, TooLarge, UpstreamFailed
from padserve.formats.descriptions import Description
from padserve.gateway.agreement import Agreement
from padserve.gateway.cutting import CutError, RowsError
from padserve.gateway.rule import Rule, RuleFile
from padserve.gateway.trials import Outcome, Sample, Trials
from padserve.gateway.upstreams.base import RefusalError, UndeliveredError, in_time
from padserve.gateway.upstreams.connecting import connect_model
from padserve.gateway.upstreams.replicas import Replicas
from padserve.probe.recipe import Tensors, finite_values, is_float
from padserve.service.service import Service
from padserve.service.settings import Settings
from padserve.service.ticket import Ticket

_T = TypeVar("_T")
Tables = dict[str, dict[str, Any]]
MOST_REQUESTS = 500
_MOST_SECONDS, _MOST_SECONDS_A_REQUEST = 900, 30
_MOST_BYTES = ByteSize(384 << 20)
"""For one batch and its reply."""
_PAUSES_WHILE_FULL = (0.2, 1, 3)
_STATUS = re.compile(r"^the upstream answered \d+: ")


class ProbeError(PadError):
    """No file can be written, for the reason that it gives."""


class Subject:
    """The model being probed. An event loop runs only while a request waits, so probing is plain functions."""

    def __init__(self, upstream: Mapping[str, Any], say: Callable[[str], None]) -> None:
        """`upstream` is the `[upstream]` table of the file to write. `say` reports progress."""
        self.say, self.requests, self.metadata = say, 0, Description()
        self.batch: dict[str, Any] = {}
        """The file's `[batch]` table."""
        self.refusal = ""
        """Why the last request that got no answer was refused."""
        self.seconds = 0.0
        """What the last request took."""
        self.noise = 0.0
        """The largest difference so far between two answers to the same request."""
        self.row_shapes: dict[str, set[tuple[int, ...]]] = {}
        """For each output, the shapes that one row of it has had."""
        self.magnitudes: dict[str, float] = {}
        """For each output that is a float, its largest finite magnitude so far."""
        self._upstream = {**upstream, "timeout": _MOST_SECONDS_A_REQUEST}
        self._service = Service(Settings.model_construct(max_inflight_bytes=_MOST_BYTES), [], list)
        self._runner, self._deadline = asyncio.Runner(), time.monotonic() + _MOST_SECONDS

    def __enter__(self) -> Self:
        async def connect() -> Replicas:
            return connect_model(self._service.settings, self._agreement({}, {}).file)

        [self._replica] = self._wait(connect())
        return self

    def __exit__(self, *exception: object) -> None:
        with self._runner:
            self._wait(self._replica.upstream.close())
        if self._service.loop:
            self._service.close()

    def list_models(self) -> list[str]:
        """The names in the server's index."""
        server = self._replica.upstream
        try:
            return list(dict.fromkeys(self._wait(in_time(server.index(), server.timeout))))
        except PadError as error:
            raise error.within(f"{server.url} gives no index of its models") from None

    def read_metadata(self) -> None:
        """Fills `metadata`, which stays empty for a model that is ready but gives none."""
        server = self._replica.upstream
        try:
            self.metadata = self._wait(in_time(server.metadata(""), server.timeout))
        except RefusalError as error:
            if not self._is_ready():
                raise NotFound(f"{server.url} gives no model {server.model!r} that is ready: {error.message}") from None
        except PadError as error:
            raise error.within(server.url) from None

    @property
    def most_rows(self) -> int:
        return self._agreement({}, {}).limits.max_size

    @property
    def output_elements(self) -> int:
        """The elements in one row of all outputs, each at the largest that it has been."""
        return sum(max(map(math.prod, shapes)) for shapes in self.row_shapes.values())

    @property
    def is_narrow(self) -> bool:
        """Whether a row of some output has so few elements that two answers may agree by luck."""
        return any(math.prod(shape) < 8 for shapes in self.row_shapes.values() for shape in shapes)

    @property
    def gives_only_labels(self) -> bool:
        """Whether no output is a float, so that an answer cannot show that it has nearly changed."""
        return not self.magnitudes

    @property
    def quoted_numbers(self) -> list[int]:
        """The first few numbers in the last refusal, which often says what size was expected."""
        first_line = _STATUS.sub("", self.refusal).partition("\n")[0]
        return list(dict.fromkeys(map(int, re.findall(r"(?<![\w.-])[1-9]\d{0,4}(?!\w|\.\d)", first_line))))[:4]

    def sizes_of(self, output: str) -> dict[int, set[int]]:
        """For each of the output's axes after the rows, the sizes that it has had."""
        return dict(enumerate(map(set, zip(*self.row_shapes[output], strict=False)), start=1))

    def ask(self, inputs: Tensors) -> Tensors | None:
        """The outputs of the server's own answer, or None if it refuses."""
        answer = self.alone(inputs)
        return answer and answer.outputs

    def alone(self, inputs: Tensors) -> Outcome | None:
        """The server's own answer, or None if it refuses."""
        answer = self._send(self._agreement({}, {}), lambda trials: trials.as_it_is(Sample(inputs)))
        for name, output in answer.outputs.items() if answer else ():
            self.row_shapes.setdefault(name, set()).add(output.shape[1:])
            if is_float(output.dtype):
                self.magnitudes[name] = float(abs(finite_values(output)).max(initial=self.magnitudes.get(name, 0)))
        return answer

    def together(
        self, inputs: Tables, outputs: Tables, requests: Sequence[Tensors], least: Mapping[str, Sequence[int]]
    ) -> list[Outcome] | None:
        """The gateway's answers from one batch under a file with these tables, or None if that fails.

        `least` has lengths that the ragged inputs are padded to, if no request is longer.
        """
        samples = list(map(Sample, requests))
        return self._send(self._agreement(inputs, outputs), lambda trials: trials.together(samples, least))

    def _send(self, agreement: Agreement, trial: Callable[[Trials], Awaitable[_T]]) -> _T | None:
        for pause in _PAUSES_WHILE_FULL:
            try:
                return self._send_once(agreement, trial)
            except Overloaded:
                time.sleep(pause)
        return self._send_once(agreement, trial)

    def _send_once(self, agreement: Agreement, trial: Callable[[Trials], Awaitable[_T]]) -> _T | None:
        async def run() -> _T:
            with Ticket(self._service) as ticket:
                return await trial(Trials(ticket, self._replica, agreement))

        if self.requests == MOST_REQUESTS or time.monotonic() > self._deadline:
            limit = f"{MOST_REQUESTS} requests" if self.requests == MOST_REQUESTS else f"{_MOST_SECONDS} s"
            raise ProbeError(f"no rule was found within {limit}; samples would shorten the search")
        self.requests, start = self.requests + 1, time.perf_counter()
        try:
            return self._wait(run())
        except UndeliveredError:
            raise
        except TooLarge:
            raise ProbeError(f"the reply to one small batch is past probe's limit of {_MOST_BYTES >> 20} MiB") from None
        except RowsError as error:
            raise ProbeError(
                f"an output is not one to a row, so a batch's reply cannot be split among its clients: {error.message}"
            ) from None
        except (RefusalError, CutError, InvalidRequest) as error:
            self.refusal = error.message
        except UpstreamFailed as error:
            # Some servers hang up when their model fails. That is a refusal too, unless the server is gone.
            if not self._is_ready():
                raise UpstreamFailed(f"the model stopped being ready during the probe: {error.message}") from None
            self.refusal = error.message
        finally:
            self.seconds = time.perf_counter() - start
        return None

    def _is_ready(self) -> bool:
        self._wait(self._replica.check())
        return self._replica.trouble is None

    def _wait(self, work: Awaitable[_T]) -> _T:
        """Ctrl-C cancels the work. The result goes through a list, since Python 3.11 takes the `repr` of a task's."""
        results = []

        async def run() -> None:
            results.append(await work)

        self._runner.run(run())
        return results[0]

    def _agreement(self, inputs: Tables, outputs: Tables) -> Agreement:
        rule = Rule.parse({"upstream": self._upstream, "batch": self.batch, "inputs": inputs, "outputs": outputs})
        return Agreement(RuleFile(rule.upstream.model or "", TensorSpec(), "the rule", rule), self.metadata)
