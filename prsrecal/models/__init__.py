"""Frozen risk equations, and all prediction from them."""

from prsrecal.models.binary import BinaryModel
from prsrecal.models.model_types import HasModel, Model, ModelLike, as_model, restrict_to_horizon
from prsrecal.models.survival import SurvivalModel

__all__ = [
    "BinaryModel",
    "HasModel",
    "Model",
    "ModelLike",
    "SurvivalModel",
    "as_model",
    "restrict_to_horizon",
]
