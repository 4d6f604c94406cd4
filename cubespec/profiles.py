"""A scheduling profile as it is stored and edited."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, WithJsonSchema

from cubespec.patterns import matching
from cubespec.placement.base import MAX_ITEMS, FrozenMap, Items, Spec
from cubespec.quantity import format_bytes, parse_bytes
from cubespec.resources import CPU, MEMORY, resource_name

DEFAULT_PROFILE = "default-scheduler"

PluginName = Annotated[
    str,
    matching(
        r"^[A-Za-z][A-Za-z0-9_.-]{0,62}$",
        "use up to 63 letters, digits, dots, dashes and underscores, and begin with a letter",
    ),
]
ResourceName = Annotated[str, AfterValidator(resource_name)]
ScoreWeight = Annotated[int, Field(strict=True, ge=0, le=100)]
ResourceWeight = Annotated[int, Field(strict=True, ge=1, le=100)]
_AS_QUANTITY = PlainSerializer(format_bytes, when_used="json")
_SCHEMA = WithJsonSchema({"type": ["string", "number"], "examples": ["8Gi"]})


class ProfileSpec(Spec):
    """The built-in filters always apply; a profile adds to them and ranks the nodes that pass.

    Whether the plugins it names exist is for the engine's `build_profile` to say.
    """

    description: Annotated[str, Field(max_length=500)] = ""
    scores: Annotated[
        dict[PluginName, ScoreWeight],
        Field(
            max_length=MAX_ITEMS, description="Weights that replace the default profile's; 0 turns one off"
        ),
        AfterValidator(FrozenMap),
    ] = Field(default_factory=FrozenMap)
    resources: Annotated[
        dict[ResourceName, ResourceWeight],
        Field(
            min_length=1, max_length=MAX_ITEMS, description="Weights for the scores that look at resources"
        ),
        AfterValidator(FrozenMap),
    ] = Field(default_factory=lambda: FrozenMap({CPU: 1, MEMORY: 1}))
    strategy: Literal["LeastAllocated", "MostAllocated"] = Field(
        default="LeastAllocated", description="Whether NodeResourcesFit prefers empty or full nodes"
    )
    filters: Items[PluginName] = Field(default=(), description="Further filters, from installed packages")
    max_moved_bytes: Annotated[int, BeforeValidator(parse_bytes), _AS_QUANTITY, _SCHEMA] | None = Field(
        default=None, description="To make room on one node, it may move sandboxes with this much memory"
    )
