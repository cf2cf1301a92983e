#!/usr/bin/env bash
# Gives a new AWS or GCP machine Python 3.11 and the requirements.txt beside this file. It is safe to run again.
set -euo pipefail
cd "$(dirname "$0")"

# Ray refuses a node whose Python differs from the head's. One release of uv picks the same Python on every machine.
[ -x uv/uv ] || curl -LsSf https://astral.sh/uv/0.13.15/install.sh | UV_UNMANAGED_INSTALL="$PWD/uv" sh
[ -x env/bin/python ] || uv/uv venv --managed-python --python 3.11 --seed env
uv/uv pip install --python env/bin/python --compile-bytecode -r requirements.txt

# The launcher reads .bashrc before each command.
line="export PATH=\"$PWD/env/bin:\$PATH\""
grep -qxF "$line" ~/.bashrc || echo "$line" >>~/.bashrc
