"""What callers may ask of scheduling."""

from cubespec.budgets import NewBudget as NewBudget
from cubespec.fields import Input
from cubespec.placement import Taints
from cubespec.placement.base import Name
from cubespec.requests import NewProfile as NewProfile


class Binding(Input):
    node: Name


class NodeQuestion(Input):
    node: Name


class DrainQuestion(NodeQuestion):
    force: bool = False


class TaintQuestion(NodeQuestion):
    taints: Taints
