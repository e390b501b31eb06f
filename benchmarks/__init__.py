"""Timing benchmarks and simulation studies."""
