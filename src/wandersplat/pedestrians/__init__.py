"""Pedestrians: where they can walk, how they move, and how they look. docs/pedestrians.md describes the model."""
