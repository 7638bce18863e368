"""Defines the value types of settings, and the marks that say when a setting may change."""

import re
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationInfo,
    WithJsonSchema,
)
from yarl import URL

from app.files import read_text
from app.model.labels import distinct
from app.settings.quantities import exact_duration, exact_size, parse_duration, parse_size

VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"


class SettingsError(Exception):
    """The message is one line that names the wrong setting and says what is wrong with it."""


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False
    )


class Change(Enum):
    LIVE = "live"
    # This is the default, so that an oversight cannot let the page edit a setting that widens
    # trust.
    FILE = "file only"
    START_UP = "start-up only"


def is_secret(path: Sequence[str]) -> bool:
    """Tell whether a setting is hidden. Job variables and alert URLs often hold credentials."""
    return path[-1] == "env" or tuple(path) in (("alerts", "urls"), ("alerts", "heartbeat_url"))


def read_file(setting: str, path: Path) -> str:
    """Return the text of the file that `setting` names."""
    try:
        return read_text(path)
    except OSError as error:
        raise SettingsError(f"{setting}: cannot read {path}: {error.strerror}") from None


T = TypeVar("T")
Live = Annotated[T, Change.LIVE]
StartUp = Annotated[T, Change.START_UP]


class _Split(BeforeValidator):
    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return {"anyOf": [handler(schema), {"type": "string"}]}


def _written_like(example: str) -> WithJsonSchema:
    """Return the JSON Schema of a quantity, which is written as text or as a bare 0."""
    return WithJsonSchema({"anyOf": [{"type": "string"}, {"const": 0}], "examples": [example]})


def _split(value: object) -> object:
    """A list may be typed as text: `a, b`, or `[a, 'b']` as a workflow has it."""
    if not isinstance(value, str):
        return value
    inner = re.sub(r"^\[(.*)\]$", r"\1", value.strip())
    return [word.strip().strip("\"'") for word in inner.split(",")]


def matching(pattern: str, advice: str) -> AfterValidator:
    """Require text to match `pattern`. The error omits the text, which may hold a password."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


def _check_label(label: str) -> str:
    if not label.strip() or "," in label or not label.isprintable():
        raise ValueError(f"{label!r} is not a label; give each its own entry, without commas")
    return label.strip()


def _check_path(value: object) -> object:
    """Refuse what is not a path, so that no later error repeats a key that was pasted here."""
    text = str(value)
    if not text.strip() or len(text) > 1024 or "-----BEGIN" in text or re.search(r"[\0\n]", text):
        raise ValueError("write a path here, and keep keys and secrets in files of their own")
    if any(len(part.encode(errors="replace")) > 255 for part in text.split("/")):
        raise ValueError("a name in this path is too long")
    if "://" in text or re.search(r":.*@", text):
        raise ValueError("write the path of a file here, and put the address in that file")
    if text.startswith("$"):
        raise ValueError("variables are not expanded here; write ~ for the home folder")
    return value


def _anchor(path: Path, info: ValidationInfo) -> Path:
    base: Path = (info.context or {}).get("base", Path())
    try:
        return base.absolute() / path.expanduser()
    except RuntimeError as error:
        raise ValueError(f"{path}: {error}") from None


def _real(path: Path) -> Path:
    try:
        return path.resolve()
    except RuntimeError as error:
        raise ValueError(f"{path}: {error}") from None


def _on_its_host(path: Path, info: ValidationInfo) -> Path:
    """A path on another machine stays as it was written, for the agent there to resolve."""
    return path if info.data.get("ssh") else _real(_anchor(path, info))


def _check_no_spaces(path: Path) -> Path:
    if re.search(r"\s", str(path)):
        raise ValueError(f"{str(path)!r} has a space, and the Actions runner cannot work there")
    return path


def _check_url(text: str) -> str:
    url = URL(text.strip())
    if url.scheme not in ("http", "https") or not url.host or url.user or url.query_string:
        raise ValueError("write a plain web address, like https://example.com")
    return str(url).rstrip("/")


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("write a number, not true or false")
    return value


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _parse_address(value: object) -> Address:
    host, _, port = str(value).strip().rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f'{value!r} is not an address; write it like "127.0.0.1:8470"')
    return Address(host.strip("[]"), int(port))


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Choice = Annotated[T, BeforeValidator(_lower)]
Words = Annotated[tuple[T, ...], _Split(_split)]
# A field cannot narrow these types with `Field(le=...)`, because the type's own bounds win. Define
# another type instead.
Count = Annotated[int, Field(ge=0, le=1_000_000), BeforeValidator(_not_a_switch)]
Limit = Annotated[int, Field(ge=1, le=1_000_000), BeforeValidator(_not_a_switch)]
Amount = Annotated[float, Field(ge=0.001, le=1_000_000), BeforeValidator(_not_a_switch)]
Share = Annotated[float, Field(ge=0.001, le=1), BeforeValidator(_not_a_switch)]
Duration = Annotated[
    float, BeforeValidator(parse_duration), PlainSerializer(exact_duration), _written_like("10m")
]
Size = Annotated[
    int, BeforeValidator(parse_size), PlainSerializer(exact_size), _written_like("10GB")
]
LabelList = Annotated[Words[Annotated[str, AfterValidator(_check_label)]], AfterValidator(distinct)]
# Symbolic links are not resolved, since Kubernetes and secret managers replace a file by repointing
# its link.
WatchedPath = Annotated[Path, BeforeValidator(_check_path), AfterValidator(_anchor)]
FilePath = Annotated[WatchedPath, AfterValidator(_real)]
HostPath = Annotated[Path, BeforeValidator(_check_path), AfterValidator(_on_its_host)]
RunnerPath = Annotated[HostPath, AfterValidator(_check_no_spaces)]
WebUrl = Annotated[str, AfterValidator(_check_url)]
ListenAddress = Annotated[
    Address,
    BeforeValidator(_parse_address),
    PlainSerializer(str),
    WithJsonSchema({"type": "string"}),
]
Environment = dict[
    Annotated[str, matching(VARIABLE_NAME, "this is not a variable's name")],
    Annotated[str, Field(coerce_numbers_to_str=True)],
]
