"""Reads a pod's record: whether it runs, what holds it up, and whose doing its end was.

Only what the cluster recorded counts, never anything that a process in the pod could have said.
"""

import re
from dataclasses import dataclass

from mimoagent.environments.kubernetes.api import Json
from mimoagent.environments.kubernetes.manifest import CONTAINER
from mimoagent.errors import InfraError, MimoagentError, SandboxWreckedError

_PULL_FAILING = {"ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "ImageInspectError"}
_PULL_HOPELESS = {"ErrImageNeverPull", "InvalidImageName", "SignatureValidationFailed"}
# The kubelet gives every failed pull the same reason, so only the words show a limit on the rate.
_PULL_THROTTLED = re.compile(r"toomanyrequests: |429 Too Many Requests|pull QPS exceeded")
_CANNOT_START = {"CreateContainerConfigError", "RunContainerError"}
# SIGKILL and SIGTERM reach PID 1 only from outside, and 255 is what a restarted node records.
_ENDED_FROM_OUTSIDE = {137, 143, 255}


@dataclass(frozen=True, slots=True)
class Status:
    running: bool = False
    ready: bool = False
    """False too once its node has stopped reporting."""
    scheduled: bool = False
    pull_failing: bool = False
    pull_throttled: bool = False
    hindrance: str = ""
    """Why it does not run yet."""
    end: MimoagentError | None = None


def read_status(pod: Json, before: Status | None = None) -> Status:
    status = pod.get("status", {})
    conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
    states = {each["name"]: each.get("state", {}) for each in status.get("containerStatuses", [])}
    state = states.get(CONTAINER, {})
    waiting = state.get("waiting", {})
    # Between two pulls, a kubelet before 1.32 does not repeat why the last one failed.
    was_throttled = bool(before and before.pull_throttled) and waiting.get("reason") == "ImagePullBackOff"
    return Status(
        running="running" in state,
        ready=conditions.get("Ready", {}).get("status") == "True",
        scheduled=bool(pod["spec"].get("nodeName")),
        pull_failing=waiting.get("reason") in _PULL_FAILING,
        pull_throttled=was_throttled or bool(_PULL_THROTTLED.search(_said(waiting))),
        hindrance=_said(waiting) or _said(conditions.get("PodScheduled", {})),
        end=_end(pod, conditions.get("DisruptionTarget", {}), state),
    )


def deleted(name: str) -> InfraError:
    return InfraError(f"the pod {name} was deleted", cause="pod_deleted")


def _end(pod: Json, disruption: Json, state: Json) -> MimoagentError | None:
    name, status = pod["metadata"]["name"], pod.get("status", {})
    ended, leaving = status.get("phase") in ("Failed", "Succeeded"), "deletionTimestamp" in pod["metadata"]
    if disruption.get("status") == "True" and (ended or leaving):
        return InfraError(f"the pod {name} was evicted: {_said(disruption)}", cause="pod_evicted")
    if status.get("reason") == "Evicted":
        # The kubelet tells the pod's own limit from the node's shortage in no other way.
        if "limit" in (message := status.get("message", "")) and "low on resource" not in message:
            return SandboxWreckedError(f"the sandbox ran out of disk: {message}", cause="out_of_disk")
        return InfraError(f"the pod {name} was evicted: {message}", cause="pod_evicted")
    if status.get("reason") == "DeadlineExceeded":
        return InfraError(f"the pod {name} outlived environment.pod_timeout", cause="pod_deadline")
    if leaving:
        return deleted(name)
    if (waiting := state.get("waiting", {})).get("reason") in _PULL_HOPELESS:
        return InfraError(f"the image cannot be pulled: {_said(waiting)}", cause="image_pull_failed")
    if waiting.get("reason") in _CANNOT_START:
        return InfraError(f"the pod {name} cannot start: {_said(waiting)}", cause="sandbox_start_failed")
    if not ended:
        return None
    if status.get("reason") or "terminated" not in state:
        return InfraError(f"the node gave up the pod {name}: {_said(status)}", cause="sandbox_lost")
    return _container_end(name, state["terminated"])


def _container_end(name: str, end: Json) -> MimoagentError:
    # First, since a container in which any process ever ran out of memory is called OOMKilled.
    if end["exitCode"] == 0:
        return InfraError(f"the pod {name} ended itself, as its lease ran out", cause="lease_expired")
    if end.get("reason") == "OOMKilled":
        return SandboxWreckedError("the sandbox ran out of memory", cause="out_of_memory")
    if end.get("reason") in ("StartError", "ContainerCannotRun"):
        return InfraError(f"the pod {name} cannot start: {_said(end)}", cause="sandbox_start_failed")
    if end["exitCode"] in _ENDED_FROM_OUTSIDE:
        return InfraError(f"the pod {name} was killed from outside: {_said(end)}", cause="sandbox_lost")
    return SandboxWreckedError(f"the sandbox was ended from inside, with status {end['exitCode']}")


def _said(record: Json) -> str:
    return ": ".join(filter(None, [record.get("reason"), record.get("message")]))
