"""Fit a design in any family: its matrix, the solver, nested fits, selection and inference."""
