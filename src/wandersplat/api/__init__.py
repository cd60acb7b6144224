"""The Python API. It never prints or exits; the command line only wraps it."""
