"""Model updates from population summaries: ancestry, published effects, prevalence and sites."""
