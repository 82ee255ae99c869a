import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from shim.cli import process

process.prepare()  # Many tests run the server in this process.
# A shell's background job ignores SIGINT, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.harness")


@pytest.fixture(autouse=True)
def _no_ambient_cluster(monkeypatch, tmp_path):
    """No test may find the developer's own cluster."""
    for name in os.environ:
        if name.startswith(("PODRESOURCES_SHIM_", "KUBE", "NODE_NAME", "NO_COLOR", "FORCE_COLOR")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
