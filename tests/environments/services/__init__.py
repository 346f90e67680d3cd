"""Points the Modal and CubeSandbox SDKs at loopback stand-ins, whose sandboxes are Docker containers.

With MIMOAGENT_TEST_REAL_MODAL=1 or MIMOAGENT_TEST_REAL_CUBE=1 the SDK keeps the user's own settings instead.
"""

import atexit
import functools
import importlib.util
import json
import os
import subprocess
import sys
import urllib.request

import pytest

from mimoagent import registry
from tests.support import engines

KEY = "the-stand-ins-own-key"
NO_SDK_WARNINGS = pytest.mark.filterwarnings("error::UserWarning", "default::pytest.PytestWarning")
"""Modal warns in that way of what is deprecated, and of a blocking call in a coroutine."""
SDKS = {"modal": "modal", "cube": "cubesandbox"}


class StandIn:
    """A stand-in's process. Any other attribute calls that method of its `Service`."""

    def __init__(self, name):
        argv = [sys.executable, "-m", __name__, name]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(argv, cwd=engines.ROOT, start_new_session=True, **pipes)
        atexit.register(self._process.communicate)  # the end of its input ends it
        self._control, self.variables = json.loads(self._process.stdout.readline())

    def __getattr__(self, method):
        def call(*arguments):
            body = json.dumps([method, arguments]).encode()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(self._control, body, timeout=120) as reply:
                return json.load(reply)

        return call


def is_real(name):
    return os.environ.get(f"MIMOAGENT_TEST_REAL_{name.upper()}") == "1"


def need_sdk(name):
    if not importlib.util.find_spec(SDKS[name]):
        engines.missing(f"needs the `{name}` extra")


@functools.cache
def stand_in(name):
    """Lasts as long as this process, as do the variables: Modal's SDK reads them only once."""
    need_sdk(name)
    if is_real(name):
        pytest.skip("steers the stand-in")
    engines.need_image("testbed/debian")
    service = StandIn(name)
    for variable in [variable for variable in os.environ if variable.startswith(f"{name.upper()}_")]:
        del os.environ[variable]
    os.environ.update(service.variables)
    return service


def block(name, **keys):
    """An `environment:` block. Only this makes one, so that no test can reach a service by accident."""
    need_sdk(name)
    image = "testbed/debian"
    if is_real(name):
        variable = f"MIMOAGENT_TEST_{name.upper()}_IMAGE"
        image = os.environ.get(variable) or pytest.fail(f"set {variable} to a Debian image with Python")
    else:
        stand_in(name)
    return {"environment_class": name, "image" if name == "modal" else "template_id": image, **keys}


def environment(name, spec=None, **keys):
    keys = block(name, **{"cwd": "/work", **keys})
    backend = registry.resolve("environment", name)
    return backend(backend.Config(**keys), spec)
