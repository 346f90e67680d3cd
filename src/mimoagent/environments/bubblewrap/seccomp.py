"""A seccomp filter that keeps a sandbox from the kernel's keyrings, as Docker's does.

No namespace covers them. They would show a sandbox the user's Kerberos tickets, and let rollouts meet.
"""

import errno
import struct

# The numbers of add_key, request_key and keyctl, by the kernel's name for an architecture.
_CALLS = {
    0xC000_003E: (248, 249, 250),  # x86-64
    0x4000_0003: (286, 287, 288),  # i386
    0xC000_00B7: (217, 218, 219),  # arm64
    0x4000_0028: (309, 310, 311),  # arm
    0xC000_0015: (269, 270, 271),  # ppc64le
}
_LOAD, _AND, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER, _ARCHITECTURE = 0, 4
_WITHOUT_X32_BIT = 0xBFFF_FFFF
_ALLOW, _REFUSE = 0x7FFF_0000, 0x5_0000 | errno.EPERM


def _program() -> bytes:
    """Each instruction has a code, how many to skip if its test holds and if not, and a value."""
    steps = []
    for architecture, calls in _CALLS.items():
        checks = [(_LOAD, 0, 0, _NUMBER), (_AND, 0, 0, _WITHOUT_X32_BIT)]
        for number in calls:
            checks += [(_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _REFUSE)]
        steps += [(_LOAD, 0, 0, _ARCHITECTURE), (_JUMP_IF_EQUAL, 0, len(checks), architecture), *checks]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, (_RETURN, 0, 0, _ALLOW)])


FILTER = _program()
