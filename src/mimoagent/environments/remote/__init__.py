"""What all remote backends share: a lease, and command streams that outlast their connections.

A backend derives its config from `RemoteConfig` and itself from `RemoteEnvironment`, and supplies:

`create()`
    Makes the sandbox and returns once it runs. Its main process is `self.main_argv`, which ends when the
    lease runs out. Raises `InfraError`.
`destroy()`
    Removes it. Also called when `create` failed or was cancelled half-way. Logs what it cannot do.
`open_stream(argv, user)`
    One raw exec with binary stdin and stdout, as a `Stream`. It raises `OSError` if trying again may help
    (the service cannot be reached), and a `MimoagentError` if the sandbox is gone. The stream's `read`
    gives b"" at any end, and it sets `broken` if that was the connection's end and not the process's.
    `as_user` helps where the service has no user option.

It may also supply:

`renew_lease()`
    For a service that has a timeout of its own to push back by `config.lease`, in place of `main_argv`.
    Raises as `open_stream` does.
`explain_loss(detail)`
    Whose fault it is that the sandbox no longer answers. Ask `self.lease.verdict()` first.
`own_processes = True`
    Every process that the sandbox can see is its own, so `kill -STOP -1` in it is safe.

Commands then wait out an outage as long as the lease, with their clocks stopped, and are never started
twice. Streams from `open_stream` stay raw: the gateway's tunnel resumes by itself.
"""

from mimoagent.environments.remote.environment import RemoteConfig, RemoteEnvironment
from mimoagent.environments.remote.users import as_user

__all__ = ["RemoteConfig", "RemoteEnvironment", "as_user"]
