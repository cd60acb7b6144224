"""The HTML report, replay videos, and the scene preview of `inspect`."""
