"""Where the API server is, and who we are to it."""

import ipaddress
import os
import re
import ssl
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote, urlencode, urlsplit

import aiohttp
import yaml
from kubernetes.aio import client, config

from shim import __version__
from shim.base.errors import UsageError
from shim.base.settings import Settings
from shim.kube import exec_plugin, kubeconfig
from shim.kube.exec_plugin import PluginError
from shim.kube.kubeconfig import Context, Fields

_client: Any = client  # Both are only partly annotated.
_config: Any = config

Pairs = Sequence[tuple[str, str]]

_DEFAULT_KUBECONFIG = "~/.kube/config"
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_STATIC_CREDENTIALS = ("token", "tokenFile", "username", "client-key", "client-key-data")


class Client:
    """Authenticated requests with raw replies: the generated models would double our memory."""

    def __init__(self, configuration: Any, impersonation: Pairs) -> None:
        self._configuration = configuration
        self._impersonation = impersonation
        self._api = _client.ApiClient(configuration)
        self._api.user_agent = f"podresources-shim/{__version__}"
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._api.rest_client.ssl_context),
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=2**16,
        )

    async def get(self, path: str, query: Pairs, as_user: str = "") -> aiohttp.ClientResponse:
        request = await self._prepare(path, query, "application/json", as_user)
        return await self._session.get(**request)

    async def send(
        self, method: str, path: str, query: Pairs, body: bytes
    ) -> aiohttp.ClientResponse:
        request = await self._prepare(path, query, "application/json")
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        request["headers"].append(("Content-Type", f"application/{kind}"))
        return await self._session.request(method, data=body, allow_redirects=False, **request)

    async def get_from_kubelet(self, url: str, token: str) -> aiohttp.ClientResponse:
        """Most kubelets sign their own certificate, so a token that is given may go to anyone.

        With none given, our own goes, and only to a kubelet that the cluster's CA vouches for.
        """
        headers = [("Authorization", f"Bearer {token}")]
        if not token:
            ours = (await self._prepare("/", (), "application/json"))["headers"]
            headers = [pair for pair in ours if pair[0].lower() == "authorization"]
        authority = self._configuration.ssl_ca_cert
        return await self._session.get(
            url,
            headers=headers,
            ssl=False if token else ssl.create_default_context(cafile=authority),
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(sock_connect=2),  # A firewall may drop it without a word.
        )

    async def websocket(
        self, path: str, query: Pairs, protocol: str
    ) -> aiohttp.ClientWebSocketResponse:
        request = await self._prepare(path, query, "*/*")
        socket = await self._session.ws_connect(protocols=[protocol], **request)
        return cast(aiohttp.ClientWebSocketResponse, socket)

    async def close(self) -> None:
        await self._session.close()
        await self._api.close()

    async def _prepare(
        self, path: str, query: Pairs, accept: str, as_user: str = ""
    ) -> dict[str, Any]:
        """The package's own requests can repeat no header, which impersonating groups needs."""
        _, url, headers, *_ = await self._api.param_serialize(
            "GET", path, header_params={"Accept": accept}, auth_settings=["BearerToken"]
        )
        impersonation = _impersonation({"as": as_user}) if as_user else self._impersonation
        return {
            "url": f"{url}?{urlencode(query)}" if query else url,
            "headers": [*headers.items(), *impersonation],
            "proxy": self._configuration.proxy,
            "server_hostname": self._configuration.tls_server_name,
        }


@dataclass(eq=False)
class Credentials:
    kubeconfig: str | None = None
    context: str | None = None
    impersonate: str | None = None  # In place of the kubeconfig's `as`.
    at_terminal: bool = False  # Someone can see an exec plugin's prompt, and may take a while.
    _from_plugin: Fields | None = None

    @classmethod
    def of(cls, settings: Settings, *, at_terminal: bool) -> "Credentials":
        return cls(settings.kubeconfig, settings.context, settings.as_user, at_terminal)

    async def connect(self) -> Client:
        """Read the credentials afresh. An exec plugin is run once, and again after `forget`."""
        paths = self._kubeconfig_paths()
        configuration = _client.Configuration()
        user: Mapping[str, Any] = {}
        try:
            if paths:
                context = await self._logged_in(kubeconfig.load(paths, self.context))
                await _config.load_kube_config_from_dict(
                    context.as_kubeconfig(), None, configuration
                )
                user = context.user
            else:
                _config.load_incluster_config(configuration)
            _adjust(configuration)
            if self.impersonate:
                user = {"as": self.impersonate}
            return Client(configuration, _impersonation(user))
        except PluginError:
            raise
        except Exception as error:  # The loaders raise whatever a malformed file trips over.
            source = f"the kubeconfig {os.pathsep.join(map(str, paths))}"
            fix = "mend it, or name another with --kubeconfig or --context"
            if not paths:
                source = "the pod's service account"
                fix = "set automountServiceAccountToken, or pass --kubeconfig"
            raise UsageError(f"cannot use {source}; {fix}", quote=_explain(error)) from None

    def forget(self) -> None:
        self._from_plugin = None

    def namespace(self) -> str:
        """The context's namespace. A kubeconfig that cannot be read is reported by `connect`."""
        with suppress(Exception):
            if paths := self._kubeconfig_paths():
                return kubeconfig.load(paths, self.context).namespace
            return os.environ.get("POD_NAMESPACE") or _OWN_NAMESPACE.read_text().strip()
        return "default"

    async def _logged_in(self, context: Context) -> Context:
        """kubectl prefers a token's file to a token, and any other credentials to a plugin."""
        user = {name: value for name, value in context.user.items() if name != "exec"}
        if "tokenFile" in user and Path(user["tokenFile"]).is_file():
            user.pop("token", None)
        if "exec" in context.user and user.keys().isdisjoint(_STATIC_CREDENTIALS):
            if not self._from_plugin:
                self._from_plugin = await exec_plugin.run(context, at_terminal=self.at_terminal)
            user |= self._from_plugin
        return context._replace(user=user)

    def _kubeconfig_paths(self) -> list[Path]:
        """An empty list stands for the pod's service account."""
        named = self.kubeconfig or os.environ.get("KUBECONFIG")
        names = (named or _DEFAULT_KUBECONFIG).split(os.pathsep)
        paths = [Path(os.path.expanduser(name)) for name in names if name]  # noqa: PTH111
        found = [path for path in paths if os.path.exists(path)]  # noqa: PTH110 - never raises.
        if found or (not named and not self.context and os.environ.get("KUBERNETES_SERVICE_HOST")):
            return found
        raise UsageError(
            f"there is no kubeconfig at {named or _DEFAULT_KUBECONFIG}; pass --kubeconfig FILE, or"
            " run in a pod"
        )


def _impersonation(user: Mapping[str, Any]) -> Pairs:
    headers = [
        *(("Impersonate-Uid", uid) for uid in [user.get("as-uid")] if uid),
        *(("Impersonate-Group", group) for group in _names(user.get("as-groups"))),
        *(
            (f"Impersonate-Extra-{quote(key, safe='')}", value)
            for key, values in (user.get("as-user-extra") or {}).items()
            for value in _names(values)
        ),
    ]
    if headers and not user.get("as"):
        raise ValueError("its user has as-uid, as-groups or as-user-extra without 'as'")
    headers += [("Impersonate-User", user["as"])] if user.get("as") else []
    if not all(str(value).isprintable() for _, value in headers):
        raise ValueError("a name to impersonate has a control character")
    return [(name, str(value)) for name, value in headers]


def _names(found: object) -> list[str]:
    if found and not isinstance(found, list):
        raise ValueError("as-groups and the values of as-user-extra have to be lists")
    return found if isinstance(found, list) else []


def _adjust(configuration: Any) -> None:
    try:
        server = urlsplit(configuration.host)
        host = server.port != 0 and server.scheme in ("http", "https") and server.hostname
    except ValueError:  # Its text quotes the URL.
        host = None
    if not host:
        raise ValueError("its cluster has no server URL that begins with https://")
    if configuration.host == _client.Configuration().host:
        raise ValueError("its cluster has no server")
    if token := configuration.api_key.get("BearerToken"):
        configuration.api_key["BearerToken"] = token.strip()  # Token files end in a newline.
    # Python 3.13 would otherwise reject the certificates of older clusters, which Go accepts.
    configuration.disable_strict_ssl_verification = True
    configuration.proxy = configuration.proxy or proxy_for(server.scheme, host)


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
    if isinstance(error, _config.ConfigException | OSError | ValueError):
        return re.sub(r"/?\{.*\}", "", str(error), flags=re.DOTALL).rstrip(".")
    return "it does not have the clusters, contexts and users of a kubeconfig"
