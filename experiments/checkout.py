"""Importing this puts the checkout's packages on the path. In a Ray job, nothing has installed them."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "platform")]
