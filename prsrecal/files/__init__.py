"""Read, stream and write tables, join them by sample ID, and compute follow-up from dates.

Names load on first use, so that importing this package does not import pandas.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
