"""Shrinkage, forward selection, and penalised or constrained fits."""
