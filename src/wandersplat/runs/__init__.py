"""Episode records, the run directory, and metrics as pure functions of the records. Imports no torch or Numba."""
