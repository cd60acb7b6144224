"""Lens models and lidar beams, which are rendered by resampling ideal pinhole views."""
