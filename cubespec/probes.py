"""Kubernetes' probes and lifecycle hooks, in its spelling."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cubespec.patterns import matching
from cubespec.placement.base import Items, Spec
from cubespec.placement.ports import Port

Count = Annotated[int, Field(strict=True, ge=1, le=86_400)]
Word = Annotated[str, Field(max_length=8192, pattern=r"^[^\x00]*$")]


class ExecAction(Spec):
    command: Annotated[Items[Word], Field(min_length=1)]


class TcpSocketAction(Spec):
    port: Port


class HttpHeader(Spec):
    name: Annotated[
        str, matching(r"^[A-Za-z0-9_-]{1,100}$", "use up to 100 letters, digits, dashes and underscores")
    ]
    value: Annotated[str, matching(r"^[ -~]{0,1000}$", "use up to 1,000 ASCII characters")]


class HttpGetAction(Spec):
    port: Port
    path: Annotated[str, matching(r"^[!-~]{0,2000}$", "use up to 2,000 ASCII characters, and no space")] = "/"
    scheme: Literal["HTTP"] = "HTTP"
    http_headers: Items[HttpHeader] = ()


class Probe(Spec):
    exec: ExecAction | None = None
    tcp_socket: TcpSocketAction | None = None
    http_get: HttpGetAction | None = None
    initial_delay_seconds: Annotated[int, Field(strict=True, ge=0, le=86_400)] = 0
    period_seconds: Count = 10
    timeout_seconds: Count = 1
    success_threshold: Count = 1
    failure_threshold: Count = 3

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        if [self.exec, self.tcp_socket, self.http_get].count(None) != 2:
            raise ValueError("give one of exec, tcpSocket and httpGet")
        return self


class Probes(Spec):
    startup: Probe | None = Field(default=None, description="The others wait until it has passed.")
    readiness: Probe | None = Field(default=None, description="Sets `ready`.")
    liveness: Probe | None = Field(default=None, description="When it fails, the sandbox ends.")


class SleepAction(Spec):
    seconds: Annotated[int, Field(strict=True, ge=0, le=600)]


class Hook(Spec):
    exec: ExecAction | None = None
    http_get: HttpGetAction | None = None
    sleep: SleepAction | None = None

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        if [self.exec, self.http_get, self.sleep].count(None) != 2:
            raise ValueError("give one of exec, httpGet and sleep")
        return self


class Lifecycle(Spec):
    post_start: Hook | None = Field(default=None, description="It runs once this is done, or else fails.")
    pre_stop: Hook | None = Field(default=None, description="Before SIGTERM, within the grace period.")
