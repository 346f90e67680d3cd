"""The keys of the `cube` backend."""

import json
import os
from collections.abc import Mapping
from typing import Any

from pydantic import Field, field_validator

from mimoagent.config.block import Block
from mimoagent.environments.remote import RemoteConfig
from mimoagent.errors import InputError

_REQUIRED = ("api_url", "sandbox_domain", "template_id")


def _from_variable(name: str, default: object = None) -> Any:
    return Field(default_factory=lambda: os.environ.get(name) or default, validate_default=True)


class HostMount(Block):
    """Spelled as the service spells it."""

    hostPath: str = Field(pattern="^/")
    """The directory on the node."""
    mountPath: str = Field(pattern="^/")
    """Where the sandbox sees it."""
    readOnly: bool = False
    """Keeps the sandbox from changing it."""


class CubeConfig(RemoteConfig):
    environment_class: str = "cube"
    template_id: str | None = _from_variable("CUBE_TEMPLATE_ID")
    """The template that every sandbox starts from, or else `$CUBE_TEMPLATE_ID`. One of the two is
    required."""
    api_url: str | None = _from_variable("CUBE_API_URL")
    """The cluster's API, or else `$CUBE_API_URL`. One of the two is required."""
    sandbox_domain: str | None = _from_variable("CUBE_SANDBOX_DOMAIN")
    """The domain of the sandboxes, or else `$CUBE_SANDBOX_DOMAIN`. One of the two is required."""
    proxy_node_ip: str | None = _from_variable("CUBE_PROXY_NODE_IP")
    """The proxy's address, where the domain does not resolve. By default it is `$CUBE_PROXY_NODE_IP`."""
    proxy_port: int = _from_variable("CUBE_PROXY_PORT_HTTP", 80)
    """The port at `proxy_node_ip`, by default `$CUBE_PROXY_PORT_HTTP`."""
    ssl_cert_file: str | None = _from_variable("SSL_CERT_FILE")
    """Certificates to trust for an `https` API, by default `$SSL_CERT_FILE`. The SDK has no such setting, so
    this sets `REQUESTS_CA_BUNDLE` for the whole process."""
    host_mounts: list[HostMount] = Field(default_factory=list)
    """Directories of the node to mount."""
    metadata: dict[str, str] = Field(default_factory=dict)
    """The sandbox's metadata."""
    labels: dict[str, str] = Field(default_factory=lambda: {"app": "mimoagent"})
    """More metadata, to which the run's label is added."""

    @field_validator("api_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url and not url.startswith(("http://", "https://")):
            raise ValueError("must start with http:// or https://")
        return url

    @field_validator("proxy_port")
    @classmethod
    def _check_port(cls, port: int) -> int:
        if not 0 < port < 1 << 16:
            raise ValueError("is not a port")
        return port

    def check_complete(self) -> None:
        """Not part of loading, so that a profile can be read where the service is not set up."""
        if missing := [
            f"environment.{key} (or $CUBE_{key.upper()})" for key in _REQUIRED if not getattr(self, key)
        ]:
            raise InputError(f"the cube backend needs {' and '.join(missing)}")

    def metadata_with(self, labels: Mapping[str, str]) -> dict[str, str]:
        mounts = [mount.model_dump() for mount in self.host_mounts]
        return {
            **self.labels,
            **self.metadata,
            **labels,
            **({"host-mount": json.dumps(mounts)} if mounts else {}),
        }
