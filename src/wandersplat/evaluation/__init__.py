"""Run episodes in batches, on workers, into a run directory."""
