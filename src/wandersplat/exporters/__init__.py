"""Exporters, which write finished episodes as videos, training datasets and ROS 2 bags."""
