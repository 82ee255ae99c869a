"""Where the API server is and who we are to it. The only user of the kubernetes package."""

import importlib.util
import ipaddress
import logging
import os
import re
import ssl
import sys
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import yaml

from shim import __version__
from shim.errors import UsageError

# The bodies of these packages only import all their parts, a blocking client among them: 8 MiB.
for _package in ("kubernetes", "kubernetes.aio"):
    if _package not in sys.modules and (_spec := importlib.util.find_spec(_package)):
        sys.modules[_package] = importlib.util.module_from_spec(_spec)

from kubernetes.aio import config  # noqa: E402
from kubernetes.aio.client import ApiClient, Configuration  # noqa: E402

# The package's asyncio half is only partly annotated.
_load_in_cluster: Callable[..., None] = config.load_incluster_config
_load_kubeconfig: Callable[..., Any] = config.load_kube_config


class PluginError(UsageError):
    """An exec plugin gave no credentials. Unlike a malformed file, that may pass."""


class Client:
    """Authenticated GETs with raw replies: the generated models would double our memory."""

    def __init__(self, configuration: Configuration) -> None:
        self._api: Any = ApiClient(configuration)
        self._api.user_agent = f"podresources-shim/{__version__}"

    async def get(self, path: str, query: dict[str, str]) -> aiohttp.ClientResponse:
        request = await self._api.param_serialize(
            "GET",
            path,
            query_params=list(query.items()),
            header_params={"Accept": "application/json"},
            auth_settings=["BearerToken"],
        )
        response: aiohttp.ClientResponse = (await self._api.call_api(*request)).response
        return response

    async def close(self) -> None:
        await self._api.close()


@dataclass(frozen=True, slots=True)
class Credentials:
    kubeconfig: str | None = None
    context: str | None = None

    async def connect(self) -> Client:
        """Read the credentials afresh, running an exec plugin if there is one."""
        paths = self._kubeconfig_paths()
        configuration = Configuration()
        try:
            if paths:
                with _plugin_failures_raised():
                    await _load_kubeconfig(paths, self.context, configuration, persist_config=False)
            else:
                _load_in_cluster(configuration)
            _adjust(configuration)
            return Client(configuration)
        except PluginError:
            raise
        except Exception as error:  # The loader raises whatever a malformed file trips over.
            source = f"the kubeconfig {paths}" if paths else "the pod's service account"
            fix = "mend it, or name another with --kubeconfig or --context"
            if not paths:
                fix = "set automountServiceAccountToken, or pass --kubeconfig"
            raise UsageError(f"cannot use {source}: {_explain(error)}; {fix}") from None

    def _kubeconfig_paths(self) -> str | None:
        paths = self.kubeconfig or os.environ.get("KUBECONFIG")
        if not paths and not self.context and os.environ.get("KUBERNETES_SERVICE_HOST"):
            return None
        paths = paths or "~/.kube/config"
        if not any(os.path.exists(os.path.expanduser(path)) for path in paths.split(os.pathsep)):  # noqa: PTH110, PTH111
            raise UsageError(
                f"there is no kubeconfig at {paths}; pass --kubeconfig FILE, or run in a pod"
            )
        return paths


@contextmanager
def _plugin_failures_raised() -> Iterator[None]:
    """The loader only logs them, and goes on without credentials."""
    logger = logging.getLogger("kubernetes.aio.config.kube_config")
    records: list[logging.LogRecord] = []

    def keep(record: logging.LogRecord) -> bool:
        records.append(record)
        return False

    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)
    for record in records:
        if record.levelno >= logging.ERROR:
            raise PluginError(
                f"the kubeconfig's exec plugin failed: {record.getMessage()[:200]}; install or"
                " mend its command"
            )


def _adjust(configuration: Configuration) -> None:
    server = urlsplit(configuration.host)
    if server.scheme not in ("http", "https") or not server.hostname or server.port == 0:
        raise ValueError("its cluster has no server URL that begins with https://")
    if configuration.host == Configuration().host:
        raise ValueError("its cluster has no server")
    if token := configuration.api_key.get("BearerToken"):
        configuration.api_key["BearerToken"] = token.strip()  # Token files end in a newline.
    # Python 3.13 would otherwise reject the certificates of older clusters, which Go accepts.
    configuration.disable_strict_ssl_verification = True
    configuration.proxy = configuration.proxy or proxy_for(server.scheme, server.hostname)
    configuration.client_session_kwargs = {"trust_env": False, "read_bufsize": 2**16}


def proxy_for(scheme: str, host: str) -> str | None:
    """Choose as kubectl does. aiohttp overlooks the CIDR ranges that clusters put in NO_PROXY."""
    proxies = urllib.request.getproxies()
    if host == "localhost" or urllib.request.proxy_bypass(host):
        return None
    for exempt in ("127.0.0.0/8", "::1", *proxies.get("no", "").split(",")):
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(exempt.strip(), strict=False):
                return None
    return proxies.get(scheme)


def _explain(error: Exception) -> str:
    """Say what is wrong without quoting the file, which holds secrets."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1} is not valid YAML"
    if isinstance(error, ssl.SSLError):
        return "a certificate or key in it is not valid PEM"
    if isinstance(error, yaml.YAMLError | UnicodeError | RecursionError):
        return "it is not a YAML text file"
    if isinstance(error, config.ConfigException | OSError | ValueError):
        return re.sub(r"/?\{.*\}", "", str(error), flags=re.DOTALL).rstrip(".")
    return "it does not have the clusters, contexts and users of a kubeconfig"
