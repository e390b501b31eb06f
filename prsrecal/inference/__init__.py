"""Estimates, hypothesis tests, pooling over imputed copies, and meta-analysis."""
