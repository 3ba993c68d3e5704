"""Declarations: how to reach an agent or an MCP server."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    StrictBool,
    Tag,
    ValidationError,
    model_validator,
)

from agentregistry.errors import InvalidError
from agentregistry.folders import absolute
from agentregistry.masking import mask_declaration, secrets_in
from agentregistry.values import (
    EnvName,
    FilledText,
    Folder,
    HeaderName,
    HeaderValue,
    HttpUrl,
    Text,
    WebSocketUrl,
    explain,
)


class _Declaration(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True
    )

    @classmethod
    def parse(cls, value: object, origin: str) -> Self:
        """Validate plain data, or raise an `InvalidError` that names `origin` and the place."""
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            raise InvalidError(f"{origin}: {explain(error)}") from None

    def masked(self) -> dict[str, Any]:
        """As JSON data that is fit to show: variables, headers and credentials are hidden."""
        return mask_declaration(self.model_dump(mode="json"))

    def secrets(self) -> set[str]:
        """What `masked` hides, for a host to keep out of its errors and logs."""
        return secrets_in(self.model_dump(mode="json"))

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return [(key, value) for key, value in self.masked().items() if value]


class _Program(_Declaration):
    """Something that is either started by a command or reached at a URL."""

    _url_transport: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def _infer_transport(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("url"):
            return {"transport": cls._url_transport, **data}
        return data

    def _check_keys(self, subject: str, *, needed: str, refused: tuple[str, ...]) -> None:
        if not getattr(self, needed):
            raise ValueError(f"{subject} needs `{needed}`")
        for key in refused:
            if getattr(self, key):
                raise ValueError(f"{subject} takes no `{key}`")


class Profile(_Declaration):
    """What a host must know about one agent to make it work, and to make it ask."""

    ask_mode: FilledText | None = None
    """The mode in which the agent asks before it acts."""
    ask_env: dict[EnvName, Text] = {}
    """Launch variables that make it ask."""
    withhold: list[Literal["files", "terminal"]] = []
    """Client capabilities that it must not be offered."""
    state_folders: list[Folder] = []
    """Folders that stay writable in the sandbox."""


# Tagged, so that a mistake is reported for the form that was meant, not for both.
_ProfileChoice = Annotated[
    Annotated[FilledText, Tag("name")] | Annotated[Profile, Tag("inline")],
    Discriminator(lambda value: "name" if isinstance(value, str) else "inline"),
]


class AgentConfig(_Program):
    """How to reach an agent: exactly one of `command`, `chain` and `url`."""

    _url_transport = "endpoint"

    transport: Literal["stdio", "endpoint"] = "stdio"
    command: FilledText | None = None
    args: list[Text] = []
    env: dict[EnvName, Text] = {}
    cwd: FilledText | None = None
    url: WebSocketUrl | None = None
    mcp_servers: list[FilledText] = []
    """Names of declared MCP servers."""
    chain: FilledText | None = None
    """The path of a chain file, which is served by `contenox acp --chain`."""
    sandbox: StrictBool = False
    sandbox_write: list[FilledText] = []
    profile: _ProfileChoice | None = None
    """The name of a built-in profile, "none", or a profile of the agent's own."""

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        if self.transport == "endpoint":
            local = ("command", "args", "chain", "sandbox", "sandbox_write")
            self._check_keys("an endpoint agent", needed="url", refused=local)
        elif self.chain:
            self._check_keys("a chain agent", needed="chain", refused=("command", "args", "url"))
        else:
            self._check_keys("a stdio agent", needed="command", refused=("url",))
        if len(set(self.mcp_servers)) < len(self.mcp_servers):
            raise ValueError("`mcp_servers` names a server twice")
        return self


class McpServer(_Program):
    """An MCP server that agents can be given: a `command` to start, or a `url`."""

    _url_transport = "http"

    name: FilledText
    transport: Literal["stdio", "http", "sse"] = "stdio"
    command: FilledText | None = None
    args: list[Text] = []
    env: dict[EnvName, Text] = {}
    url: HttpUrl | None = None
    headers: dict[HeaderName, HeaderValue] = {}

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        if self.transport == "stdio":
            self._check_keys("a stdio server", needed="command", refused=("url", "headers"))
        else:
            self._check_keys("a remote server", needed="url", refused=("command", "args", "env"))
        return self


def anchored_command(command: str | None) -> str | None:
    return absolute(command) if command and "/" in command else command


def anchored(config: AgentConfig) -> AgentConfig:
    """Make every path absolute, so that the declaration means the same from any folder."""
    paths = {
        "command": anchored_command(config.command),
        "cwd": config.cwd and absolute(config.cwd),
        "chain": config.chain and absolute(config.chain),
        "sandbox_write": [absolute(folder) for folder in config.sandbox_write],
    }
    return AgentConfig.parse(config.model_dump() | paths, "the config")
