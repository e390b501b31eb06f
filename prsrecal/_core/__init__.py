"""Provide messages, argument validation, column access, parallel execution and atomic writes."""
