"""Reads the answers in set-up's forms, and accepts the usual ways in which people type them."""

import ipaddress
import re
from typing import Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from yarl import URL

from app.model.directory import Scope
from app.settings.fields import Limit, WebUrl
from app.settings.hosts.process import RunAs
from app.settings.wording import reason

Choice = Literal["docker", "kubernetes", "vm", "user", "trust"]

_FIELD_NAMES = {
    "github_url": "GitHub address",
    "account": "Organization",
    "app_id": "App ID",
    "ceiling": "Jobs at once",
    "run_as": "Users for jobs",
}


class Form(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, hide_input_in_errors=True)


class OnGitHub(Form):
    github_url: WebUrl

    @field_validator("github_url", mode="before")
    @classmethod
    def _origin_only(cls, typed: str) -> str:
        url = URL(_with_scheme(typed.strip()))
        if not re.fullmatch(r"[\w.:-]+", url.raw_host or ""):
            raise ValueError("write a web address, like https://github.com")
        return str(url.origin())


class AppAnswers(OnGitHub):
    # "personal" means that a user owns the App. "org" and "repo" mean that an organization owns the
    # App, and say where its runners are registered.
    kind: Literal["org", "repo", "personal"]
    account: str = Field("", validate_default=True)  # This is the organization's login.
    webhook_url: str = ""  # If this is empty, the daemon only polls.
    read_workflows: bool = False

    @field_validator("account")
    @classmethod
    def _login(cls, typed: str, info: ValidationInfo) -> str:
        if info.data.get("kind") == "personal":
            return ""  # GitHub gives a personal App to whoever is signed in.
        login = re.sub(r"^@|^(https?://)?[\w-]+\.[\w.-]+/(orgs/)?|/$", "", typed)
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,38}", login):
            raise ValueError("write its name as it stands in GitHub's addresses, like acme")
        return login

    @field_validator("webhook_url")
    @classmethod
    def _whole_address(cls, typed: str) -> str:
        if not typed:
            return ""
        url = URL(_with_scheme(typed))
        if url.scheme not in ("http", "https") or not url.host or re.search(r"\s", typed):
            raise ValueError("write a web address, like https://ci.example.com/webhook")
        return str(url.with_path("/webhook") if url.path == "/" else url)

    @model_validator(mode="after")
    def _github_reaches_the_webhook(self) -> Self:
        # An Enterprise Server may share a private network with the daemon, so it is not checked.
        in_the_cloud = re.search(r"(^|\.)(github|ghe)\.com$", URL(self.github_url).host or "")
        if self.webhook_url and in_the_cloud and _is_private(URL(self.webhook_url).host or ""):
            raise ValueError(
                f"GitHub cannot reach {self.webhook_url}. "
                "Give a public address, or leave it empty to poll only."
            )
        return self

    @property
    def scope(self) -> Scope:
        return "org" if self.kind == "org" else "repo"


class ExistingApp(OnGitHub):
    app_id: int
    private_key: str
    webhook_secret: str = ""

    @field_validator("app_id", mode="before")
    @classmethod
    def _not_the_client_id(cls, typed: object) -> object:
        if str(typed).strip().startswith("Iv"):
            raise ValueError("that is the Client ID; the App ID is the number above it")
        return typed


class HostAnswers(Form):
    choice: Choice
    label: str
    ceiling: Limit | None = None
    run_as: RunAs | Literal[""] = ""
    shared_root: str = ""
    own_root: str = ""
    namespace: str = ""
    image: str = ""
    runner_dirs: list[str] = []

    @field_validator("ceiling", mode="before")
    @classmethod
    def _blank_is_none(cls, typed: object) -> object:
        return None if typed == "" else typed

    @property
    def labels(self) -> list[str]:
        return self.label.replace(",", " ").split()


def complaint(error: ValidationError) -> str:
    first = error.errors()[0]
    message = reason(first)
    if not first["loc"]:
        return message
    field = str(first["loc"][0])
    return f"{_FIELD_NAMES.get(field, field.replace('_', ' ').capitalize())}: {message}."


def _with_scheme(address: str) -> str:
    return address if "://" in address else f"https://{address}"


def _is_private(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".localhost"))
