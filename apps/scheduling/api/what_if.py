"""Questions to the scheduler that change nothing."""

from collections.abc import Callable
from typing import Annotated, Any

from drf_spectacular.utils import extend_schema
from pydantic import BaseModel, Field
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.actors import Actor
from apps.common.errors import Invalid
from apps.common.rest import body, query
from apps.common.schema import parameters
from apps.sandboxes import admission
from apps.scheduling import engine, privacy
from apps.scheduling.requests import NodeQuestion
from apps.scheduling.view import shared_view as view
from apps.scheduling.workloads import as_workload
from cubespec.requests import NewSandbox


class CountOptions(BaseModel):
    limit: Annotated[int, Field(ge=1, le=10_000, description="Stop counting here.")] = 1000


class Headroom(BaseModel):
    count: int
    by_node: dict[str, int]
    message: str | None = Field(
        description="Why one more does not fit; null if counting stopped at the limit."
    )


class SandboxName(BaseModel):
    id: str
    name: str
    project: str
    priority: int

    @classmethod
    def of(cls, workload: engine.Workload) -> "SandboxName":
        return cls(
            id=workload.key, name=workload.name, project=workload.namespace, priority=workload.priority
        )


class Move(BaseModel):
    sandbox: SandboxName
    destination: str | None
    message: str | None = Field(description="Why it would find no free room.")
    victims: list[SandboxName]
    blocked_by: list[str] = Field(description="The disruption budgets that would keep it where it is.")
    volumes: list[str] = Field(description="Its volumes, which cannot leave the node.")
    preempted_by: str | None = Field(description="The id of the moved sandbox that would push this one out.")

    @classmethod
    def of(cls, move: engine.Move) -> "Move":
        return cls(
            sandbox=SandboxName.of(move.workload),
            destination=move.destination,
            message=move.decision.message if move.decision else None,
            victims=[SandboxName.of(victim) for victim in (move.decision.victims if move.decision else ())],
            blocked_by=list(move.blocked_by),
            volumes=[volume.name for volume in move.workload.volumes],
            preempted_by=move.preempted_by,
        )


class Moves(BaseModel):
    moves: list[Move]


class WhatIfViewSet(viewsets.ViewSet):
    def _about_sandbox(self, request: Request, ask: Callable[[engine.Workload, engine.Profile], Any]) -> Any:
        wish = body(NewSandbox, request)
        workload = as_workload(admission.admit(Actor.of(request).project(wish.project), wish))
        with view.fresh():
            if profile := view.profiles.get(wish.scheduler_name):
                view.load_budgets()
                return ask(workload, profile)
        raise Invalid(
            {"scheduler_name": f"no profile is named {wish.scheduler_name!r}, so there is no telling"}
        )

    def _about_node(self, request: Request, ask: Callable[..., list[engine.Move]]) -> Response:
        Actor.of(request).require_operator()
        node = body(NodeQuestion, request).node
        with view.fresh():
            if node in view.nodes:
                view.load_budgets()
                moves = ask(view.cluster, node, view.profiles)
                return Response(Moves(moves=[Move.of(move) for move in moves]).model_dump())
        raise Invalid({"node": f"there is no node {node!r}"})

    @extend_schema(request=NewSandbox, responses=dict[str, Any])
    @action(["POST"], detail=False)
    def placement(self, request: Request) -> Response:
        """Where would this sandbox go, and whom would it evict? Answers with an explanation."""
        decision = self._about_sandbox(request, lambda *it: engine.what_if_placed(view.cluster, *it))
        return Response(privacy.redact(decision.explanation, privacy.visible_projects(Actor.of(request))))

    @extend_schema(request=NewSandbox, parameters=parameters(CountOptions), responses=Headroom)
    @action(["POST"], detail=False)
    def capacity(self, request: Request) -> Response:
        """How many sandboxes like this fit without evicting any?"""
        limit = query(CountOptions, request).limit
        room = self._about_sandbox(request, lambda *it: engine.how_many_fit(view.cluster, *it, limit=limit))
        return Response(Headroom.model_validate(room, from_attributes=True).model_dump())

    @extend_schema(request=NodeQuestion, responses=Moves)
    @action(["POST"], detail=False)
    def drain(self, request: Request) -> Response:
        """Where would this node's sandboxes go, one at a time and within their budgets?"""
        return self._about_node(request, engine.what_if_drained)

    @extend_schema(request=NodeQuestion, responses=Moves)
    @action(["POST"], detail=False)
    def loss(self, request: Request) -> Response:
        """Where would this node's sandboxes find room if it were lost?"""
        return self._about_node(request, engine.what_if_lost)
