"""The subset of USD that a stage with Gaussians and a collider needs: layers, references and transforms."""

from wandersplat.splats.usd.particle_field import is_particle_field, read_particle_fields
from wandersplat.splats.usd.stage import LAYER_SUFFIXES, Prim, compose_bare_stage, compose_stage
from wandersplat.splats.usd.text_parser import Asset, NumericArray

__all__ = [
    "LAYER_SUFFIXES",
    "Asset",
    "NumericArray",
    "Prim",
    "compose_bare_stage",
    "compose_stage",
    "is_particle_field",
    "read_particle_fields",
]
