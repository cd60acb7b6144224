"""InteriorGS scene directories and GN-Matrix Parquet splits."""
