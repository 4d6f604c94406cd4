"""What the owner of a sandbox wants of it. `Sandbox.owner` is a kind and a name, such as `Deployment/web`."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class OwnerPolicy:
    """The defaults are those of a sandbox that has no owner."""

    ends_at_eviction: bool = False  # Whatever its own `on_eviction` says.
    restarts_after_node_loss: bool = True  # If its restart policy asks for that. Otherwise it fails.
    may_be_paused: bool = True  # By a user.
    may_change_image: bool = True
    counts_against_quota: bool = True
    waits_for_template: bool = True
    # Its logs are stored, as if it had outputs, and it stays until its owner deletes it.
    is_task: bool = False


NO_OWNER = OwnerPolicy()
# For an owner that makes another sandbox when one loses its place.
REPLACED = OwnerPolicy(
    ends_at_eviction=True, restarts_after_node_loss=False, may_be_paused=False, may_change_image=False
)

BUILDER = "Template/"  # It runs the steps of that template's build.
VOLUME_ACCESS = "Volume/"  # It runs only so that the files of that volume can be reached.
JOB = "Job/"

_POLICIES = {
    "": NO_OWNER,
    # A build is let in at a full quota, since other sandboxes may be waiting for it.
    BUILDER: replace(REPLACED, counts_against_quota=False, waits_for_template=False),
    VOLUME_ACCESS: REPLACED,
    JOB: OwnerPolicy(may_change_image=False, is_task=True),
}


def register(prefix: str, policy: OwnerPolicy) -> None:
    """`prefix` is the owner's kind and a slash."""
    _POLICIES[prefix] = policy


def policy_of(owner: str) -> OwnerPolicy:
    return _POLICIES.get(owner[: owner.find("/") + 1], REPLACED)
