# One image for the service and for a worker on the processor. A worker for an accelerator starts from its vendor's.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends build-essential ccache git openssh-client \
    && rm -rf /var/lib/apt/lists/*

# PyPI's torch brings CUDA's libraries. Give PyTorch's index of CPU builds here to leave them out.
ARG PIP_EXTRA_INDEX_URL
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt /source

RUN useradd --create-home opgauge && install --directory --owner opgauge --group opgauge /data /cache
USER opgauge
ENV OPGAUGE_CACHE_DIR=/cache
EXPOSE 8000
ENTRYPOINT ["opgauge"]
CMD ["serve", "--host", "0.0.0.0", "--data", "/data", "--no-worker"]
