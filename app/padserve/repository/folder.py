"""The folder of named models: which files it has, and which of them have changed."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from padserve.errors import InvalidRequest, PadError
from padserve.gateway.rule import RuleFile
from padserve.models.kinds import NamedModel
from padserve.models.operators import blaming
from padserve.repository.files import load_file

_RESERVED_NAME = "pad"
_log = logging.getLogger("padserve")
Stamps = Mapping[Path, tuple[int, ...]]
"""For each file, numbers that change when it does."""


class Folder:
    def __init__(self, directory: Path, has_upstream: bool) -> None:
        """`has_upstream` says that a gateway's file may leave its URL out."""
        self._directory, self._has_upstream = directory, has_upstream
        self.stamps: Stamps = {}
        """The files' stamps when the folder was last read."""
        self._by_file: dict[Path, list[NamedModel]] = {}

    @property
    def models(self) -> dict[str, NamedModel]:
        return {model.name: model for models in self._by_file.values() for model in models}

    def look(self) -> Stamps:
        """The model files' stamps now. Links are followed; hidden files, subfolders and other files are left out."""
        try:
            paths = sorted(self._directory.iterdir())
        except OSError as error:
            raise InvalidRequest(f"the models folder {self._directory} cannot be read: {error.strerror}") from None
        stamps: dict[Path, tuple[int, ...]] = {}
        for path in paths:
            if (
                path.suffix.lower() in (".toml", ".tflite", ".onnx")
                and not path.name.startswith(".")
                and not path.is_dir()
            ):
                stamps[path] = ()
                with suppress(OSError):  # Reading it will say what is wrong.
                    found = path.stat()
                    stamps[path] = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        return stamps

    def read(self, only_changed: bool = False) -> list[PadError]:
        """Loads the files, and returns an error for each bad one. A bad file's models stay as they were."""
        stamps, errors = self.look(), []
        by_file = {path: self._by_file.get(path, []) for path in stamps}
        for path, stamp in stamps.items():
            if not only_changed or stamp != self.stamps.get(path):
                try:
                    by_file[path] = self._load(path, by_file)
                except PadError as error:
                    errors.append(error.fresh())
        self.stamps, self._by_file = stamps, by_file
        return errors

    def read_strictly(self) -> dict[str, NamedModel]:
        """Loads every file, and raises the first error. A server starts this way."""
        for error in self.read():
            raise error
        if not self.models:
            _log.warning("%s holds no model: they are NAME.toml, NAME.tflite and NAME.onnx", self._directory)
        return self.models

    def _load(self, path: Path, by_file: Mapping[Path, list[NamedModel]]) -> list[NamedModel]:
        origins = {model.name: other for other, models in by_file.items() if other != path for model in models}
        with blaming(str(path)):
            models = load_file(path)
            for model in models:
                if isinstance(model, RuleFile) and not (model.rule.upstream.names_a_server or self._has_upstream):
                    raise InvalidRequest("upstream.url is required, unless the server has --upstream")
                if model.name == _RESERVED_NAME:
                    raise InvalidRequest(f"the name {_RESERVED_NAME!r} is taken by the built-in model; rename the file")
                if model.name in origins:
                    raise InvalidRequest(f"the name {model.name!r} is taken by {origins[model.name].name}")
        return models


def load_models(directory: Path, has_upstream: bool = False) -> dict[str, NamedModel]:
    """Every model of the folder, by name."""
    return Folder(directory, has_upstream).read_strictly()
