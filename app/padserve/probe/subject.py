"""The model under trial. All requests to it go through here: one at a time, counted, and by the gateway's own code."""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from padserve.core.descriptor import TensorSpec
from padserve.errors import NotFound, Overloaded, PadError, TooLarge, UpstreamFailed
from padserve.formats.descriptions import Description
from padserve.gateway.agreement import Agreement
from padserve.gateway.batch import LeastLengths
from padserve.gateway.cutting import CutError
from padserve.gateway.rule import Rule, RuleFile
from padserve.gateway.trials import Outcome, Sample, Tensors, Trials
from padserve.gateway.upstreams.base import ModelError, RefusalError, UndeliveredError, in_time
from padserve.gateway.upstreams.connecting import connect_model
from padserve.gateway.upstreams.replicas import Replicas
from padserve.probe.values import finite_values, is_float
from padserve.service.service import Service
from padserve.service.settings import Settings
from padserve.service.ticket import Ticket

_T = TypeVar("_T")
Tables = dict[str, dict[str, Any]]
MOST_REQUESTS = 500
_TIMEOUT_SECONDS = 120
_NARROW = 8
_PAUSES_WHILE_FULL = (0.2, 1, 3)
_STATUS = re.compile(r"^the upstream answered \d+: ")


class ProbeError(PadError):
    """No file can be written, for the reason that it gives."""


class Subject:
    """It runs an event loop only while it waits for the server, so the steps of a probe are plain functions."""

    def __init__(self, upstream: Mapping[str, Any], say: Callable[[str], None]) -> None:
        """`upstream` is the table of the file to be. `say` is told of the progress."""
        self.say, self.requests, self.metadata = say, 0, Description()
        self.batch: dict[str, Any] = {}
        """The table of that name, where the model needs one."""
        self.refusal = ""
        """What the server said of the last request that it refused."""
        self.seconds = 0.0
        """What the last request took."""
        self.noise = 0.0
        """The difference between two answers to the same request."""
        self.row_shapes: dict[str, set[tuple[int, ...]]] = {}
        """Those that each output has had."""
        self._magnitudes: dict[str, list[float]] = {}
        self._upstream = {**upstream, "timeout": _TIMEOUT_SECONDS}
        self._service, self._runner = Service(Settings.model_construct(), [], list), asyncio.Runner()
        self._file = self._file_with({}, {})

    def __enter__(self) -> Self:
        self._replicas = self._wait(self._connect())
        return self

    def __exit__(self, *exception: object) -> None:
        with self._runner:
            self._wait(self._replicas.close())
        if self._service.loop:
            self._service.close()

    def describe(self, has_samples: bool) -> None:
        """Asks for `metadata`, which samples can stand in for."""
        model, [url] = self._file.upstream_model, self._file.rule.upstream.url
        try:
            self.metadata = self._wait(in_time(self._replicas[0].upstream.metadata(""), _TIMEOUT_SECONDS))
        except RefusalError as error:
            if not self._wait(self._replicas.check()):
                raise NotFound(f"{url} gives no model {model!r} that is ready: {error.message}") from None
        except PadError as error:
            raise error.within(url) from None
        if not self.metadata.inputs and not has_samples:
            raise ProbeError(
                f"{url} has no metadata that lists the inputs of {model!r}, so none can be made up; give samples"
            )

    @property
    def most_rows(self) -> int:
        return self._agreement({}, {}).limits.max_size

    @property
    def is_narrow(self) -> bool:
        """Whether an output may have so few elements in a row that they agree, or are all near 0, by luck."""
        return any(math.prod(shape) < _NARROW for shapes in self.row_shapes.values() for shape in shapes)

    @property
    def gives_only_labels(self) -> bool:
        """Whether no output is a float's, so that an answer cannot show that it has nearly changed."""
        return not self._magnitudes

    @property
    def quoted_numbers(self) -> list[int]:
        """A refusal often says which size was expected."""
        first_line = _STATUS.sub("", self.refusal).partition("\n")[0]
        return list(dict.fromkeys(map(int, re.findall(r"(?<![\w.-])[1-9]\d{0,4}(?!\w|\.\d)", first_line))))

    def usual_magnitude(self, output: str) -> float:
        """0 for an output that is not a float's."""
        return float(np.median(self._magnitudes.get(output, [0])))

    def sizes_of(self, output: str) -> list[tuple[int, set[int]]]:
        """Each of its axes after the rows, with the sizes that it has had."""
        return list(enumerate(map(set, zip(*self.row_shapes[output], strict=False)), start=1))

    def ask(self, inputs: Tensors) -> Tensors | None:
        """The server's own answer, or None if it refuses."""
        try:
            answer = self._try(self._agreement({}, {}), lambda trials: trials.as_it_is(Sample(inputs))).outputs
        except RefusalError:
            return None
        for name, output in answer.items():
            self.row_shapes.setdefault(name, set()).add(output.shape[1:])
            if is_float(output.dtype):
                self._magnitudes.setdefault(name, []).append(float(np.abs(finite_values(output)).max(initial=0)))
        return answer

    def batch_of(
        self, inputs: Tables, outputs: Tables, requests: Sequence[Tensors], least: LeastLengths | None
    ) -> list[Outcome]:
        """The gateway's answers under a file with these tables. May raise `RefusalError` or `CutError`."""
        samples = list(map(Sample, requests))
        return self._try(self._agreement(inputs, outputs), lambda trials: trials.together(samples, least))

    def kinds_of(self, inputs: Tables, requests: Sequence[Tensors]) -> list[str]:
        """Only requests of one kind can share a batch."""

        async def find(trials: Trials) -> list[str]:
            return [trials.parts_of(Sample(request))[0].plan.kind for request in requests]

        return self._wait(self._with_trials(self._agreement(inputs, {}), find))

    def _try(self, agreement: Agreement, trial: Callable[[Trials], Awaitable[_T]]) -> _T:
        for pause in _PAUSES_WHILE_FULL:
            try:
                return self._try_once(agreement, trial)
            except Overloaded:
                time.sleep(pause)
        return self._try_once(agreement, trial)

    def _try_once(self, agreement: Agreement, trial: Callable[[Trials], Awaitable[_T]]) -> _T:
        if self.requests == MOST_REQUESTS:
            raise ProbeError(f"no rule was proven within {MOST_REQUESTS} requests; samples would shorten the search")
        self.requests, start = self.requests + 1, time.perf_counter()
        try:
            return self._wait(self._with_trials(agreement, trial))
        except (CutError, UndeliveredError):
            raise
        except (RefusalError, TooLarge, UpstreamFailed) as error:
            # Some servers hang up when their model fails. That is a refusal too, unless the server is gone.
            if not isinstance(error, RefusalError) and not self._wait(self._replicas.check()):
                raise UpstreamFailed(f"the model stopped being ready during the probe: {error.message}") from None
            self.refusal = error.message
            raise ModelError(error.message) from None
        finally:
            self.seconds = time.perf_counter() - start

    def _wait(self, work: Awaitable[_T]) -> _T:
        """Not `Runner.run`, which in Python 3.11 spells out every result, arrays and all."""
        return self._runner.get_loop().run_until_complete(work)

    async def _connect(self) -> Replicas:
        return connect_model(self._service.settings, self._file)

    async def _with_trials(self, agreement: Agreement, trial: Callable[[Trials], Awaitable[_T]]) -> _T:
        with Ticket(self._service) as ticket:
            return await trial(Trials(ticket, self._replicas[0], agreement))

    def _agreement(self, inputs: Tables, outputs: Tables) -> Agreement:
        return Agreement(self._file_with(inputs, outputs), self.metadata)

    def _file_with(self, inputs: Tables, outputs: Tables) -> RuleFile:
        rule = Rule.parse({"upstream": self._upstream, "batch": self.batch, "inputs": inputs, "outputs": outputs})
        return RuleFile(self._upstream["model"], TensorSpec(), "the rule", rule)
