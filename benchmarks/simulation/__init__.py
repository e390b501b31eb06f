"""Seeded simulation studies with known truth. Run ``python -m benchmarks.simulation --help``."""
