"""Where a cluster is, and who we are to it. kubernetes-asyncio reads the kubeconfig and runs its plug-ins."""

import asyncio
import importlib
import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mimoagent.errors import InfraError

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration

WAY_OUT = "To use this machine instead, pass --environment-class docker (or local)."


@dataclass(frozen=True, slots=True)
class Credentials:
    configuration: "Configuration"
    tls: ssl.SSLContext
    context: str | None
    """The name of the kubeconfig's context."""

    async def request_options(self) -> dict[str, Any]:
        settings = await self.configuration.auth_settings()
        return {
            "headers": {each["key"]: each["value"] for each in settings.values() if each["value"]},
            "proxy": self.configuration.proxy,
            "server_hostname": self.configuration.tls_server_name,
            "ssl": self.tls,
        }


async def load_credentials(kubeconfig: str | None, context: str | None = None) -> Credentials:
    """Raises `OSError`."""
    await asyncio.to_thread(importlib.import_module, "kubernetes_asyncio")  # The import takes a second.
    from kubernetes_asyncio import client, config

    configuration = client.Configuration()  # The library's default one is shared by all clusters.
    named = kubeconfig or os.environ.get("KUBECONFIG")
    paths = [Path(path).expanduser() for path in (named or "~/.kube/config").split(os.pathsep) if path]
    found = os.pathsep.join(str(path) for path in paths if path.is_file())
    if not found and (named or "KUBERNETES_SERVICE_HOST" not in os.environ):
        raise OSError(f"there is no kubeconfig at {named or '~/.kube/config'}")
    try:
        if found:
            loader = await config.load_kube_config(found, context, configuration, persist_config=False)
            context = (loader.current_context or {}).get("name")
        else:
            config.load_incluster_config(configuration)
        return Credentials(configuration, _tls(configuration), context)
    except Exception as error:  # noqa: BLE001  (the loader lets through whatever a malformed file causes)
        # A YAML error quotes the file, which holds keys.
        why = error if isinstance(error, config.ConfigException | OSError) else type(error).__name__
        raise OSError(f"{found or 'the service account'} cannot be used: {why}") from None


def no_cluster(why: OSError) -> InfraError:
    return InfraError(
        f"the kubernetes backend (the default) has no cluster: {why}. "
        f"Name one with environment.kubeconfig or $KUBECONFIG. {WAY_OUT}",
        cause="engine_missing",
        fatal=True,
    )


def _tls(configuration: "Configuration") -> ssl.SSLContext:
    """The library fixes its own context when a session opens, but a plug-in's certificate expires."""
    tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # Python 3.13 demands extensions that kubectl does not, and that older clusters' certificates lack.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if configuration.cert_file:
        tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    if not configuration.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls
