# czsl's dependencies, for a cluster that has only Python 3.11 and the pinned Ray:
#   ray job submit --working-dir . --runtime-env infra/runtime-env.yaml -- ...

# Ray reads this on your machine, relative to the current folder and not to this file, so submit from the checkout's root.
pip: infra/requirements.txt
config:
  setup_timeout_seconds: 1800  # each node downloads torch and its CUDA libraries
