"""Errors, file access, config parsing, the JIT cache and polylines."""
