"""Cross-validation, the bootstrap and learning curves."""
