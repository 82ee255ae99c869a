import asyncio

import pytest

from tests import lab


@pytest.fixture(scope="session", autouse=True)
def _api_server():
    with lab.started("api"):
        for overlay in ("namespace", "base"):
            asyncio.run(lab.kubectl("apply", "-k", f"deploy/kustomize/{overlay}"))
        yield
