import os

import pytest
from hypothesis import settings

from bq.config import load_job
from bq.data.tagger import find_tagger
from bq.data.vocabulary import Vocabulary
from tests import toy

os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
os.environ.pop("RAY_ADDRESS", None)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tagger():
    return find_tagger()


@pytest.fixture(scope="session")
def data(tmp_path_factory, tagger):
    """The toy job's prepared data."""
    return toy.prepare(load_job(toy.JOB), tmp_path_factory.mktemp("data"), tagger)


@pytest.fixture(scope="session")
def vocabulary(data):
    return Vocabulary.load(data)


@pytest.fixture(scope="session")
def models(tmp_path_factory, data):
    """A briefly trained model folder for each method."""
    root = tmp_path_factory.mktemp("models")
    return {method: toy.train_system(data, root, method) for method in ("plain", "dadu", "dadu-thesis")}
