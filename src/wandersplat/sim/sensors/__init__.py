"""Sensors, which compute batched observations from the simulation state on request."""
