from typing import Annotated, Any

from drf_spectacular.utils import extend_schema
from pydantic import BaseModel, Field
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.actors import Actor
from apps.common.rest import body, query
from apps.common.schema import parameters
from apps.kinds.api import routed
from apps.scheduling import what_if
from apps.scheduling.requests import DrainQuestion, NodeQuestion, TaintQuestion
from apps.scheduling.what_if import Evictions, Headroom, Moves
from cubespec.requests import NewSandbox


class CountOptions(BaseModel):
    limit: Annotated[int, Field(ge=1, le=10_000, description="Stop counting here.")] = 1000


@routed("what-if", "what-if")
class WhatIfViewSet(viewsets.ViewSet):
    @extend_schema(request=NewSandbox, responses=dict[str, Any])
    @action(["POST"], detail=False)
    def placement(self, request: Request) -> Response:
        """Where would this sandbox go, and whom would it evict? Answers with an explanation."""
        return Response(what_if.if_placed(Actor.of(request), body(NewSandbox, request)))

    @extend_schema(request=NewSandbox, parameters=parameters(CountOptions), responses=Headroom)
    @action(["POST"], detail=False)
    def capacity(self, request: Request) -> Response:
        """How many sandboxes like this fit without evicting any?"""
        limit = query(CountOptions, request).limit
        return Response(
            what_if.how_many_fit(Actor.of(request), body(NewSandbox, request), limit).model_dump()
        )

    @extend_schema(request=DrainQuestion, responses=Moves)
    @action(["POST"], detail=False)
    def drain(self, request: Request) -> Response:
        """What would a drain of this node do with each of its sandboxes?"""
        asked = body(DrainQuestion, request)
        return Response(what_if.if_drained(Actor.of(request), asked.node, force=asked.force).model_dump())

    @extend_schema(request=NodeQuestion, responses=Moves)
    @action(["POST"], detail=False)
    def loss(self, request: Request) -> Response:
        """What would become of this node's sandboxes if it were lost?"""
        return Response(what_if.if_lost(Actor.of(request), body(NodeQuestion, request).node).model_dump())

    @extend_schema(request=TaintQuestion, responses=Evictions)
    @action(["POST"], detail=False)
    def taints(self, request: Request) -> Response:
        """Who would be evicted if these were the node's taints?"""
        question = body(TaintQuestion, request)
        return Response(what_if.if_tainted(Actor.of(request), question.node, question.taints).model_dump())
