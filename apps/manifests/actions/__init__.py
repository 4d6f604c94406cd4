"""Applies manifests, through the actions of the apps that own their objects."""

from apps.manifests.actions.applying import Applied, apply_manifests

__all__ = ["Applied", "apply_manifests"]
