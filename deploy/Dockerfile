# One image for every role, so that scheduler, workers and flows run the same versions.
# From the repository's root: docker build -f deploy/Dockerfile -t pca-dist:0.1.0 .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY pca_dist pca_dist
RUN python -m venv /opt/pca-dist && /opt/pca-dist/bin/pip install --no-cache-dir ".[all]"

FROM python:3.12-slim
RUN useradd --create-home --uid 1000 pca && install -d -o pca -g pca /data /certs
COPY --from=build /opt/pca-dist /opt/pca-dist
COPY flows /opt/flows
# Prefect would unpack its web pages inside the package, where this user may not write.
ENV PATH=/opt/pca-dist/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_UI_STATIC_DIRECTORY=/home/pca/ui
USER 1000:1000
WORKDIR /home/pca
CMD ["pca-dist", "--help"]
