import os
from pathlib import Path
from typing import Annotated

from typer import Option

from mimoagent.cli import options
from mimoagent.cli.groups import with_groups
from mimoagent.errors import InputError


@with_groups
def serve(
    *,
    config: options.ConfigFile,
    host: Annotated[str, Option(help="The address to listen on. The service has no TLS.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 7879,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Saves the rollouts as a run.")
    ] = None,
    scheduling: options.Scheduling,
    max_staleness: Annotated[
        int | None, Option(min=0, help="Drop a group that is more versions of the weights behind.")
    ] = None,
    max_queue: Annotated[
        int, Option(min=1, help="Rollouts that may be unfinished or unsent, over all clients.")
    ] = 4096,
    max_request_mib: Annotated[int, Option(min=1, help="The size of one request's body.")] = 16,
    lease: Annotated[
        int, Option(min=1, metavar="SECONDS", help="A client that is silent for so long loses its requests.")
    ] = 120,
    on_ray: options.OnRay,
    model: options.ModelName = None,
    changes: options.Changes,
) -> None:
    """Offer a pool of rollouts over HTTP, for a trainer in another environment or language.

    Every request must carry the token in $MIMOAGENT_SERVICE_TOKEN.
    """
    import asyncio
    from contextlib import suppress
    from ipaddress import ip_address
    from urllib.parse import urlsplit

    from mimoagent.cli import console
    from mimoagent.rollout.config import backend_for
    from mimoagent.trainers.service import wire
    from mimoagent.trainers.service.server import Limits, Service
    from mimoagent.trainers.service.sessions import SharedPool

    console.prepare()
    token = wire.checked_token(None)
    del os.environ[wire.TOKEN_VARIABLE]  # The commands of a `local` sandbox would inherit it.
    if not host.strip():  # An unset variable would otherwise open the service on every address.
        raise InputError("--host is empty. Give 0.0.0.0 to listen on every address")
    console.import_beside(config)
    pool = SharedPool(
        config,
        overrides=changes.overrides(model),
        output=output,
        **vars(scheduling),
        max_staleness=max_staleness,
        **vars(on_ray),
    )
    limits = Limits(request_bytes=max_request_mib << 20, queue=max_queue, lease=lease)
    service = Service(pool, token, limits)

    async def listen() -> None:
        async with service.listening(host, port) as url:
            if not ip_address(urlsplit(url).hostname or "").is_loopback:
                console.complain("warning: other machines can connect, and the token travels unencrypted")
            if (backend := backend_for(pool.config)).runs_commands and not backend.isolated:
                console.complain("warning: with this backend, a row can run any command on this machine")
            console.say(f"Serving at {url} (Ctrl-C stops it)")
            await asyncio.Event().wait()

    with suppress(KeyboardInterrupt):
        console.run_until_interrupted(listen())
