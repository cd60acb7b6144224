"""Procedural apartments and streets, whose Gaussians are distributed like those of real captures."""

from wandersplat.datasets.generated.generator import GeneratedScene, LabelledObject, generate

__all__ = ["GeneratedScene", "LabelledObject", "generate"]
