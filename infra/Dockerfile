# From the checkout's root:
#   docker build -f infra/Dockerfile -t czsl .                         czsl and its dependencies, as the RayJob needs
#   docker build -f infra/Dockerfile -t czsl --target dependencies .   for jobs that bring czsl by --working-dir

# The base has no CUDA, on purpose. torch's wheels bring CUDA 13.2, and ask only that the host's driver be 580 or newer.
FROM rayproject/ray:2.61.0-py311-cpu AS dependencies

# A CUDA base would set these. GKE mounts the driver at this path.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=$PATH:/usr/local/nvidia/bin

COPY infra/requirements.txt /tmp/requirements.txt
RUN pip install --no-cache-dir -r /tmp/requirements.txt


FROM dependencies

COPY --chown=ray:users pyproject.toml README.md /home/ray/czsl/
COPY --chown=ray:users czsl_models /home/ray/czsl/czsl_models
COPY --chown=ray:users platform /home/ray/czsl/platform
COPY --chown=ray:users experiments /home/ray/czsl/experiments

# Editable, so that the scripts and Ray's workers run one copy of the code.
RUN pip install --no-cache-dir --no-deps --editable /home/ray/czsl && czsl --help
