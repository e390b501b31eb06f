"""Recalibrate polygenic risk scores and clinical prediction models for a new population.

Names are imported on first use, so that a program which only predicts starts quickly.
"""

import lazy_loader

from prsrecal._version import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
