import os

import pytest

from support.hgq import import_hgq
from tilewright.errors import Refusal
from tilewright.frontends.keras import live


@pytest.fixture(scope="session")
def keras():
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    return pytest.importorskip("keras")


@pytest.fixture
def untraced(monkeypatch):
    def refuse(*_):
        raise Refusal("must be read from its layers")

    monkeypatch.setattr(live, "_trace", refuse)


@pytest.fixture(scope="session")
def hgq(keras):
    return import_hgq(keras)
