"""Dynamics models, which convert commanded displacements into feasible ones."""
