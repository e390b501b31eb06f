"""Build published risk equations, as models to assess, recalibrate, add a score to, and save.

Keywords name the columns. Sex is F and M, or female and male; other codes are declared in `female`
and `male`. A yes-or-no column holds 1 and 0, true and false, or yes and no. Time is in years.

Measurements in another unit raise `InputError`. A person outside an equation's age range gets no
risk, and a warning counts such people.

Examples
--------
>>> import prsrecal as pr
>>> woman = {"age": [57.28], "sex": ["F"], "egfr": [15], "acr": [1762.00184]}
>>> pr.equations.kfre("elsewhere", unit="mg/g").predict(woman, horizon=[2, 5]).round(4)
horizon       2       5
0        0.4466  0.8989
"""

from prsrecal.equations.europe import score2
from prsrecal.equations.kidney import kfre
from prsrecal.equations.united_states import framingham, pce

__all__ = ["framingham", "kfre", "pce", "score2"]
