"""Define outcomes and sampling designs, and validate a user's data against them."""

from prsrecal.data.cohort import Cohort
from prsrecal.data.outcomes import Binary, Outcome, TimeToEvent, as_outcome
from prsrecal.data.sample import Sample

__all__ = ["Binary", "Cohort", "Outcome", "Sample", "TimeToEvent", "as_outcome"]
