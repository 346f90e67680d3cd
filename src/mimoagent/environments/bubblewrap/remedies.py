"""What to do about a machine on which no sandbox starts."""

import re

from mimoagent.errors import InfraError

_INSTALL = "On Debian or Ubuntu: apt install bubblewrap skopeo slirp4netns uidmap."
_WITHOUT_ROOT = "With no root, conda-forge has it."
PROGRAMS = {
    "bwrap": f"{_INSTALL} {_WITHOUT_ROOT}",
    "skopeo": f"{_INSTALL} {_WITHOUT_ROOT}",
    **dict.fromkeys(["unshare", "nsenter", "mount"], "It is part of util-linux."),
}
_BY_COMPLAINT = {
    r"unshare failed": (
        "User namespaces are off here, by user.max_user_namespaces or by a container's seccomp filter. "
        "Ask the administrator for them, or use the apptainer backend or a remote one."
    ),
    r"[ug]id_map|setgroups|new[ug]idmap": (
        "This user may not map ids. Check /etc/subuid and /etc/subgid. On Ubuntu 24.04 and later, ask the "
        "administrator to set kernel.apparmor_restrict_unprivileged_userns to 0."
    ),
    r"mount proc": (
        "This container masks parts of /proc, as a pod does by default. Use the kubernetes backend, or give "
        "the pod `procMount: Unmasked` and `hostUsers: false`."
    ),
    r"view/root": (
        "The layers cannot be mounted. Set environment.store to a directory on a local disk, not on NFS, "
        "Lustre or a container's overlayfs. Linux must be 5.11 or later."
    ),
    r"Unknown option": f"bubblewrap must be 0.8 or later. {_WITHOUT_ROOT}",
}


def unfit(complaint: object) -> InfraError:
    """The programs give no code for a cause, only words. They choose the advice and nothing else."""
    advice = next((text for words, text in _BY_COMPLAINT.items() if re.search(words, str(complaint))), "")
    message = f"bubblewrap cannot start a sandbox here: {complaint}\n{advice}".strip()
    return InfraError(message, cause="engine_unfit", fatal=True)
