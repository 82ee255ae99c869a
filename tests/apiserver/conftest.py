import asyncio

import pytest

from tests import lab


@pytest.fixture(scope="session", autouse=True)
def _api_server():
    with lab.started("api"):
        asyncio.run(lab.kubectl("apply", "-k", "deploy/kustomize/base"))
        yield
