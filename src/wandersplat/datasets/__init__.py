"""Scenes and episodes: readers for datasets, and a generator."""
