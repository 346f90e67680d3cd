"""A Chromium that is already installed, and talks to nothing but loopback."""

import os
import shutil

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
NO_CHROMIUM = "needs Chromium: put `chromium` on the PATH, or name it in $MIMOAGENT_TEST_CHROMIUM"


def find_chromium():
    names = [os.environ.get("MIMOAGENT_TEST_CHROMIUM"), "chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, filter(None, names))), None)


def launch(playwright):
    return playwright.chromium.launch(executable_path=find_chromium(), args=_QUIET)
