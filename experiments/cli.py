"""The `czsl` command, for where it is not installed.

ray job submit --working-dir . -- python experiments/cli.py resume s3://BUCKET/runs/NAME
"""

import checkout  # noqa: F401

from czsl_platform import main

if __name__ == "__main__":
    raise SystemExit(main())
