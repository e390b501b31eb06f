"""Estimators that update a model for a new population, and their results."""
