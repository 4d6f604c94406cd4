"""Offline scheduling: a file of manifests becomes a cluster and a queue, and the queue is worked off."""

from apps.scheduling.engine.simulation.queue import simulate
from apps.scheduling.engine.simulation.scenario import Scenario, build_scenario

__all__ = ["Scenario", "build_scenario", "simulate"]
