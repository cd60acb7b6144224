"""Policies that run in a server: the client, its transports, and the server behind `wandersplat serve`."""
