"""The keys of tollhouse.yaml. docs/configuration.md describes each."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_state_path
from pydantic import Field, PrivateAttr, field_validator, model_validator

from tollhouse.config.auth import AuthConfig
from tollhouse.config.code_mode import CodeModeConfig
from tollhouse.config.console import ConsoleConfig
from tollhouse.config.executor import ExecutorConfig, SandboxConfig
from tollhouse.config.secrets import SecretConfig, SignInConfig, check_secrets
from tollhouse.config.tls import ClientTls, ListenersTls
from tollhouse.config.values import (
    Address,
    Count,
    Expanded,
    FilePath,
    HeaderName,
    HeaderValue,
    HttpUrl,
    ListenAddress,
    Seconds,
    UpstreamName,
    VariableName,
    matching,
)
from tollhouse.config.yaml_file import Section, mistake, nearest


class UpstreamConfig(Section):
    url: HttpUrl | None = None
    openapi: FilePath | None = None
    headers: dict[HeaderName, HeaderValue] = {}
    command: Annotated[list[Expanded], Field(min_length=1)] | None = None
    cwd: FilePath | None = None
    env: dict[VariableName, Expanded] = {}
    shared: bool = False
    sandbox: SandboxConfig | None = None
    prefix: Annotated[str, matching(r"[A-Za-z0-9_.-]*", "letters, digits, '.', '-' and '_'")] | None = None
    max_in_flight: Count = 256
    tls: ClientTls | None = None
    sign_in: SignInConfig | None = None

    @field_validator("sandbox", mode="before")
    @classmethod
    def _blank_sandbox(cls, value: Any) -> Any:
        # With its lines commented out, it must not turn into no sandbox at all.
        return {} if value is None else value

    @field_validator("openapi", mode="before")
    @classmethod
    def _local_document(cls, value: Any) -> Any:
        if value is None or "://" in str(value):
            raise mistake("expected a file; save the document, so that its tools change only when you do")
        return value

    @model_validator(mode="after")
    def _api_has_address(self) -> Self:
        if self.openapi and not self.url:
            raise mistake("give the API's address as 'url'; the document's servers are not used", "openapi")
        return self

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise mistake("give either 'url' or 'command'")
        if self.url and (self.env or self.shared):
            raise mistake("only for an upstream with a 'command'", "env" if self.env else "shared")
        if self.url and self.sandbox:
            raise mistake("only for an upstream with a 'command'", "sandbox")
        if self.cwd and (self.url or self.sandbox):
            raise mistake("only for an upstream with a 'command' and no 'sandbox'", "cwd")
        if self.command and (self.tls or self.sign_in):
            raise mistake("only for an upstream with a 'url'", "tls" if self.tls else "sign_in")
        if self.tls and (self.url or "").lower().startswith("http:"):
            raise mistake("only for a 'url' that starts with https://", "tls")
        if self.command and self.headers:
            raise mistake("only for an upstream with a 'url'; use 'env'", "headers")
        return self


class PolicyConfig(Section):
    path: FilePath | None = None
    engine: Literal["embedded", "server"] = "embedded"
    url: (
        Annotated[str, matching(r"(https?://[^/]|unix:///).*", "http://…, https://… or unix:///…")] | None
    ) = None
    bundle_url: HttpUrl | None = None
    headers: dict[HeaderName, HeaderValue] = {}
    public_key: FilePath | None = None
    poll_seconds: Annotated[Seconds, Field(gt=0)] = 1

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        for key in ("bundle_url", "public_key", "poll_seconds"):
            if self.engine == "server" and key in self.model_fields_set:
                raise mistake("only for the embedded engine; an OPA server loads its own bundle", key)
        if self.path and self.bundle_url:
            raise mistake("give either 'path' or 'bundle_url'", "bundle_url")
        if self.headers and not self.bundle_url:
            raise mistake("only with 'bundle_url'", "headers")
        if self.public_key and not (self.path or self.bundle_url):
            raise mistake("give the signed bundle as 'path' or 'bundle_url'", "public_key")
        if (self.bundle_url or "").lower().startswith("http:") and not self.public_key:
            raise mistake(
                "anyone on the way could change the policy; use https or 'public_key'", "bundle_url"
            )
        return self

    @model_validator(mode="after")
    def _url_goes_with_server(self) -> Self:
        if self.engine == "server" and self.url is None:
            raise mistake("the server engine needs 'url'", "engine")
        if self.engine == "embedded" and self.url is not None:
            raise mistake("only for 'engine: server'", "url")
        return self


class WebhookConfig(Section):
    # A chat service's URL is itself the credential.
    url: HttpUrl = Field(repr=False)
    format: Literal["json", "slack"] = "json"
    secret: Annotated[Expanded, matching(r"\s*\S.*\s*", "one line of text")] | None = Field(None, repr=False)

    @model_validator(mode="after")
    def _signed(self) -> Self:
        if self.secret is None and self.format == "json":
            raise mistake("give 'secret', such as ${WEBHOOK_SECRET}, to sign with; or 'format: slack'")
        return self


class ApprovalsConfig(Section):
    # Common clients give up on a call after 60 s.
    hold_seconds: Seconds = 45
    expire_seconds: Annotated[Seconds, Field(gt=0)] = 900
    console_url: Annotated[HttpUrl, matching(r"[^?#@|<>\s]*", "an address without user or query")] | None = (
        None
    )
    webhook: WebhookConfig | None = None


class StoreConfig(Section):
    # With a stray '@' or '/', libpq would take part of the password for a host, and name it in errors.
    url: (
        Annotated[
            Expanded,
            matching(
                r"\$\{\w+\}|postgres(ql)?://([^@/?\s]*@)?[^@\s]*",
                "postgresql://user:password@host/database, with @ / ? % or space in a part percent-encoded",
            ),
        ]
        | None
    ) = Field(None, repr=False)


class CheckpointsConfig(Section):
    to: Annotated[Expanded, matching(r"stdout|https?://[^/].*|\$\{.*", "'stdout', http://… or https://…")]
    headers: dict[HeaderName, HeaderValue] = {}
    every_seconds: Annotated[Seconds, Field(gt=0)] = 60


class AuditConfig(Section):
    dir: FilePath | None = None
    key: FilePath | None = None
    sync: Literal["always", "writes", "never"] = "writes"
    file_mb: Annotated[float, Field(ge=0.001, le=2**20, strict=True)] = 64
    checkpoints: CheckpointsConfig | None = None
    stdout: bool = False
    keep_files: Count | None = None

    @model_validator(mode="after")
    def _never_the_only_copy(self) -> Self:
        if self.keep_files and not self.stdout:
            raise mistake("only with 'stdout: true', since it would delete the only copy", "keep_files")
        return self


class LimitsConfig(Section):
    message_mb: Count = 64
    requests_mb: Count = 256
    header_kb: Count = 64
    connections: Count = 30_000
    sessions: Count = 10_000
    processes: Count = 64
    idle_seconds: Annotated[Seconds, Field(gt=0)] = 3600
    stall_seconds: Annotated[Seconds, Field(gt=0)] = 30
    drain_seconds: Seconds = 25

    @property
    def message_bytes(self) -> int:
        return self.message_mb * 2**20


def default_state_dir() -> Path:
    return user_state_path("tollhouse")


class Config(Section):
    version: Literal[1] = 1
    listen: ListenAddress = Address("127.0.0.1", 8080)
    admin: ListenAddress = Address("127.0.0.1", 8081)
    tls: ListenersTls = Field(default_factory=ListenersTls)
    allowed_hosts: list[str] = []
    allowed_origins: list[str] = []
    environment: str = "production"
    enforcement: Literal["enforce", "observe"] = "enforce"
    state_dir: FilePath = Field(default_factory=default_state_dir)
    upstreams: dict[UpstreamName, UpstreamConfig] = {}
    offer_stateless: bool = False
    policy: PolicyConfig = Field(default_factory=PolicyConfig)
    auth: AuthConfig | None = None
    secrets: dict[str, SecretConfig] = {}
    approvals: ApprovalsConfig = Field(default_factory=ApprovalsConfig)
    console: ConsoleConfig = Field(default_factory=ConsoleConfig)
    store: StoreConfig = Field(default_factory=StoreConfig)
    executor: ExecutorConfig = Field(default_factory=ExecutorConfig)
    code_mode: CodeModeConfig = Field(default_factory=CodeModeConfig)
    audit: AuditConfig = Field(default_factory=AuditConfig)
    limits: LimitsConfig = Field(default_factory=LimitsConfig)

    _file: Path | None = PrivateAttr(None)

    def model_post_init(self, context: Any) -> None:
        self._file = (context or {}).get("file")

    @property
    def file(self) -> Path | None:
        """None for `wrap`."""
        return self._file

    def needs_personal_secret(self, upstream: str) -> bool:
        """Whether even its tools can be listed only for a caller who has signed in."""
        sandbox = self.upstreams[upstream].sandbox
        return any(
            (secret.to.always and secret.to.upstream == upstream) or (sandbox and name in sandbox.secrets)
            for name, secret in self.secrets.items()
            if secret.source.is_personal
        )

    @property
    def audit_dir(self) -> Path:
        return self.audit.dir or self.state_dir / "audit"

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_sections(cls, given: Any) -> Any:
        # A section whose lines are all commented out is null.
        return {k: v for k, v in given.items() if v is not None} if isinstance(given, dict) else given

    @field_validator("auth", mode="before")
    @classmethod
    def _opt_out(cls, value: Any) -> Any:
        if isinstance(value, str) and value.lower() != "none":
            raise mistake("expected 'none', or keys such as 'tokens'")
        return None if isinstance(value, str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if "auth" not in self.model_fields_set and not self.listen.is_loopback:
            raise mistake("an address beyond loopback needs 'auth' (or 'auth: none')", "listen")
        variables = [name for name, secret in self.secrets.items() if secret.to.variable]
        for name, server in self.upstreams.items():
            for granted in set(server.sandbox.secrets if server.sandbox else ()).difference(variables):
                problem = (
                    f"{granted!r} is not a secret with 'to: {{variable: …}}'; {nearest(granted, variables)}"
                )
                raise mistake(problem, "upstreams", name, "sandbox", "secrets")
        for name, secret in self.secrets.items():
            upstream, where = secret.to.upstream, ("secrets", name, "to", "upstream")
            if upstream is None:
                continue
            if upstream not in self.upstreams:
                raise mistake(f"unknown upstream {upstream!r}; {nearest(upstream, self.upstreams)}", *where)
            if self.upstreams[upstream].url is None:
                raise mistake(f"{upstream!r} is a command, which takes no headers; use its 'env'", *where)
        return self

    @model_validator(mode="after")
    def _credentials_stay_with_their_owner(self) -> Self:
        for name, server in self.upstreams.items():
            if server.sign_in and (self.auth or not self.listen.is_loopback):
                problem = "every caller would act as whoever signed in; use a secret with 'always: true'"
                raise mistake(problem, "upstreams", name, "sign_in")
            for granted in server.sandbox.secrets if server.sandbox else ():
                source, where = self.secrets[granted].source, ("upstreams", name, "sandbox", "secrets")
                if source.token_exchange or source.client_credentials:
                    raise mistake(f"{granted!r} expires, and a server's variables are set only once", *where)
                if source.is_personal and server.shared:
                    raise mistake(f"{granted!r} differs by principal, and this process is shared", *where)
        check_secrets(self.secrets, has_issuer=bool(self.auth and (self.auth.oidc or self.auth.kubernetes)))
        for name, secret in self.secrets.items():
            if secret.to.always and self.upstreams[secret.to.upstream or ""].sign_in:
                raise mistake("not for an upstream that has 'sign_in'", "secrets", name, "to", "always")
        return self
