"""Regenerate the R reference values: ``python tests/reference/regenerate.py [script ...]``.

Each writes the JSON file of its own name. They need R with survival, survey, sandwich, pROC, rms,
riskRegression, brglm2, cmprsk, Hmisc, metafor, mice, mitml and jsonlite. The tests need none.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from cohorts import MAKERS, cohort

SCRIPT_DIRECTORY = Path(__file__).parent

if __name__ == "__main__":
    scripts = sys.argv[1:] or sorted(
        path.stem for path in SCRIPT_DIRECTORY.glob("*.R") if path.stem != "shared"
    )
    with TemporaryDirectory() as data_directory:
        for name in MAKERS:
            cohort(name).to_csv(Path(data_directory, f"{name}.csv"), index=False)
        for script in scripts:
            subprocess.run(
                ["Rscript", f"{script}.R", data_directory], cwd=SCRIPT_DIRECTORY, check=True
            )
