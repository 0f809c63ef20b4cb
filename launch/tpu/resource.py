"""Creates, watches and deletes a queued resource, and tells whose it is."""

import json
import logging
import secrets
from typing import NamedTuple

from launch.cloud import shell
from launch.tpu import gcloud
from launch.tpu.commands import OWNER, Commands
from launch.tpu.gcloud import CloudError
from launch.tpu.hardware import Tpu

log = logging.getLogger("fedbeam")

#: No resource comes back from these.
ENDED = ("FAILED", "SUSPENDING", "SUSPENDED", "DELETING")
# The cloud refuses to delete a resource while it is being provisioned, which takes minutes.
DELETE_TRIES = 80


class ResourceStatus(NamedTuple):
    """Holds a resource's state.

    `owner` is the launch that created it, if one did. `by_user` tells who has ended it.
    """

    state: str
    accelerator_type: str
    image: str
    owner: str | None
    by_user: bool
    reason: str


class TpuLost(Exception):
    """Signals that the cloud has taken the TPU away. A new one can go on with the run."""


def status_of(commands: Commands, *, patient: bool = False) -> ResourceStatus | None:
    """Returns the resource's status, or None if there is no such resource."""
    if (answer := gcloud.ask(commands.describe(), patient=patient)) is None:
        return None
    resource = json.loads(answer)
    state = resource.get("state", {})
    node = (resource.get("tpu", {}).get("nodeSpec") or [{}])[0].get("node", {})
    return ResourceStatus(
        state=state.get("state", "STATE_UNSPECIFIED"),
        accelerator_type=node.get("acceleratorType", ""),
        image=node.get("runtimeVersion", ""),
        owner=node.get("labels", {}).get(OWNER),
        by_user=state.get("stateInitiator") == "USER" or state.get("state") == "DELETING",
        reason=state.get("failedData", {}).get("error", {}).get("message", ""),
    )


def left_behind(commands: Commands) -> str:
    remedy = shell.line(commands.delete())
    return f"{commands.name} may still exist, and cost money. To delete it: {remedy}"


class Resource:
    """Manages the resource of one launch.

    Only its label shows that it is ours. A `create` that fails may still have made it, and another
    launch may take its name at any time when it does not exist.
    """

    def __init__(self, commands: Commands, owner: str | None = None) -> None:
        self._commands, self._name = commands, commands.name
        self._owner = owner or secrets.token_hex(8)
        self._may_exist = owner is not None

    def create(self, tpu: Tpu) -> None:
        log.info("tpu: asking for %s, a %s.", self._name, "spot " * tpu.spot + tpu.accelerator_type)
        self._may_exist = True
        gcloud.call(self._commands.create(tpu, f"{OWNER}={self._owner}"))

    def wait(self) -> None:
        """Returns once the resource is active."""
        shown = ""
        while shown != "ACTIVE":
            if shown:
                gcloud.pause()
            status = self._status()
            if status.state == "FAILED":  # The request is at fault, so another would fail too.
                raise CloudError(f"{self._name} has FAILED: {status.reason or 'no reason given'}")
            self._check(status)
            if status.state != shown:
                log.info("tpu: %s is %s.", self._name, shown := status.state)

    def check(self) -> None:
        """Raises Lost if the cloud has ended the resource, and CloudError if a user has."""
        self._check(self._status())

    def delete(self) -> None:
        """Deletes the resource, and returns once nothing of ours is left."""
        try:
            self._delete()
        except BaseException:
            log.error("%s", left_behind(self._commands))
            raise
        self._may_exist = False

    def _delete(self) -> None:
        for attempt in range(1, DELETE_TRIES + 1) if self._may_exist else ():
            try:
                status = status_of(self._commands)
                if status and status.owner == self._owner:
                    if attempt == 1:
                        log.info("tpu: deleting %s.", self._name)
                    gcloud.call(self._commands.delete(), outlive=True)
                    log.info("tpu: deleted %s.", self._name)
                return
            except CloudError as error:
                if attempt == DELETE_TRIES:
                    raise
                if attempt == 1:
                    log.warning("tpu: cannot delete %s yet. Trying again. %s", self._name, error)
            gcloud.pause()

    def _status(self) -> ResourceStatus:
        # To give up would save nothing: with no answer from the cloud, we could not delete either.
        status = status_of(self._commands, patient=True)
        if not status or status.owner != self._owner or (status.state in ENDED and status.by_user):
            raise CloudError(
                f"Someone has deleted {self._name}. Run the same command again to go on."
            )
        return status

    def _check(self, status: ResourceStatus) -> None:
        if status.state in ENDED:
            raise TpuLost(f"is {status.state}")
