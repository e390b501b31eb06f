"""Measures, curves and decisions: how well a model does in a cohort."""
