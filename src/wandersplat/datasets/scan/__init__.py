"""Scans: files of Gaussians without a collider, in any frame and unit."""
