"""Compare computed values with published ones, to the published precision."""

from decimal import Decimal

import numpy as np


def assert_matches_published(values, published, rtol=1e-6):
    """Assert that `values` equal the space-separated numbers in `published`.

    The tolerance is half a unit in the last published digit, plus the relative `rtol`.
    """
    for value, number in zip(np.ravel(values), published.split(), strict=True):
        rounding_error = 10.0 ** Decimal(number).as_tuple().exponent / 2
        np.testing.assert_allclose(value, float(number), rtol=rtol, atol=rounding_error)
