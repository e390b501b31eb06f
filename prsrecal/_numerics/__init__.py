"""Provide numerical routines on arrays, independent of cohorts and models."""
