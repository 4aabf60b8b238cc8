"""What an operator sets. Each field is also the variable PADSERVE_<FIELD>."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from padserve.backends.processors import cpus_on_offer
from padserve.core.schema import choice, to_refusal
from padserve.formats.urls import read_urls

_Bytes = Annotated[ByteSize, Field(gt=0), AfterValidator(int)]
_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Level = Literal["debug", "info", "warning", "error"]
_ORIGIN = re.compile(r"(?P<scheme>[a-z][a-z0-9+.-]*)://(?P<host>[\w.-]+|\[[0-9a-f:.]+\])(?::(?P<port>[0-9]{1,5}))?/?")
_USUAL_PORTS = {"http": "80", "https": "443"}


def _read_origins(given: Any) -> list[str]:
    """A list, or text with commas or spaces between them."""
    return list(map(_read_origin, re.findall(r"[^\s,]+", given if isinstance(given, str) else ",".join(given))))


def _read_origin(text: str) -> str:
    """As a browser spells it in `Origin`."""
    if text in ("*", "null"):
        return text
    if not (found := _ORIGIN.fullmatch(text.lower())):
        raise ValueError(f"must be * or a scheme and a host with no path, such as https://app.example, not {text!r}")
    port = "" if found["port"] in (None, _USUAL_PORTS.get(found["scheme"])) else f":{found['port']}"
    return f"{found['scheme']}://{found['host'].encode('idna').decode()}{port}"


def _read_upstreams(given: Any) -> tuple[str, ...]:
    """A list, or text with commas between them."""
    texts = [given] if isinstance(given, str) else given
    return read_urls([url for text in texts for url in text.split(",") if url.strip()])


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PADSERVE_", env_ignore_empty=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    grpc_port: int | None = Field(None, ge=1, le=65535)
    uds: str | None = None
    workers: int = Field(1, ge=1)
    threads: int | None = Field(None, ge=1, le=1024)
    max_body_bytes: _Bytes = ByteSize(256 << 20)
    max_output_bytes: _Bytes = ByteSize(512 << 20)
    max_inflight_bytes: _Bytes = ByteSize(1 << 30)
    queue_timeout: float = Field(10, ge=0, allow_inf_nan=False)
    stall_timeout: _Seconds = 30
    device_timeout: _Seconds = 10
    api_key: SecretStr | None = None
    cors_origin: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_read_origins)] = ()
    models: Path | None = None
    watch_models: bool = False
    upstream: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_read_upstreams)] = ()
    upstream_api_key: SecretStr | None = None
    upstream_timeout: _Seconds = 300
    opencl_device: str | None = None
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    log_level: Annotated[_Level, choice(_Level)] = "info"
    access_log: bool = False
    compress_replies: bool = False
    metrics_dir: Path | None = None
    """Where the processes of one server keep their counters. `padserve serve` makes one."""

    @field_validator("api_key", "upstream_api_key")
    @classmethod
    def _trim(cls, key: SecretStr | None) -> SecretStr | None:
        """A key read from a file often ends in a newline, which no header can carry."""
        if key is not None and not key.get_secret_value().strip():
            raise ValueError("is blank")
        return key and SecretStr(key.get_secret_value().strip())

    @field_validator("upstream_api_key")
    @classmethod
    def _fit_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        if key and not (key.get_secret_value().isascii() and key.get_secret_value().isprintable()):
            raise ValueError("must be ASCII, on one line")
        return key

    @property
    def upstream_key(self) -> str | None:
        return self.upstream_api_key.get_secret_value() if self.upstream_api_key else None

    @property
    def kernel_threads(self) -> int:
        return self.threads or max(1, cpus_on_offer() // self.workers)

    def as_variables(self) -> dict[str, str]:
        """The environment from which another process reads the same settings."""
        values = {**dict(self), "api_key": self.api_key and self.api_key.get_secret_value()}
        values |= {"cors_origin": ",".join(self.cors_origin), "upstream": ",".join(self.upstream)}
        values["upstream_api_key"] = self.upstream_key
        return {f"PADSERVE_{name.upper()}": str(value) for name, value in values.items() if value is not None}


def read_settings(**given: Any) -> Settings:
    try:
        return Settings(**given)
    except ValidationError as error:
        raise to_refusal(error) from None
