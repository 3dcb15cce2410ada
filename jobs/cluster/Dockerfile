# The image for rayjob.yaml and rayservice.yaml. From the repository's root:
#   docker build --file jobs/cluster/Dockerfile --tag my-registry/bq:0.1.0 .
FROM rayproject/ray:2.61.0-py314-gpu
WORKDIR /home/ray/bq
COPY --chown=ray pyproject.toml constraints.txt README.md ./
COPY --chown=ray bq bq
COPY --chown=ray jobs jobs
RUN pip install --no-cache-dir --constraint constraints.txt . && python -m spacy download en_core_web_sm-3.8.0 --direct
