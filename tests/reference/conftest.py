"""Exclude from collection the scripts that regenerate the stored reference values."""

collect_ignore = ["packages.py", "regenerate.py"]
