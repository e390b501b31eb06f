"""Recalibration whose coefficients vary by group or by context, with partial pooling."""
