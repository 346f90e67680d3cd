"""Imports aiohttp, which spends most of its import on reading the system's certificates twice."""

import ssl
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def importing_aiohttp() -> Iterator[None]:
    """Another core reads the certificates during the block, which must do nothing but import."""
    with _certificates_only_to_verify(), ThreadPoolExecutor(1) as thread:
        thread.submit(import_module, "aiohttp")
        yield


@contextmanager
def _certificates_only_to_verify() -> Iterator[None]:
    """One of aiohttp's two TLS contexts verifies nothing, so it has no use for 35 ms of certificates."""
    load = ssl.SSLContext.set_default_verify_paths

    def load_if_used(context: ssl.SSLContext) -> None:
        if context.verify_mode != ssl.CERT_NONE:
            load(context)

    ssl.SSLContext.set_default_verify_paths = load_if_used  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        ssl.SSLContext.set_default_verify_paths = load  # type: ignore[method-assign]
