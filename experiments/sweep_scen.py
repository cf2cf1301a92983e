"""Search SCEN's settings, evaluate the best trials and save the winner.

    python experiments/sweep_scen.py --data photos/ --trials 20

It takes every option of `czsl sweep scen`; `--help` lists them. `sweep_eva.py` shows how to change the search space.
"""

import checkout  # noqa: F401

from czsl_platform import sweep_main

if __name__ == "__main__":
    raise SystemExit(sweep_main("scen"))
