"""Tables that evaluate a raw score: added value, percentiles, risk by age and screening."""
