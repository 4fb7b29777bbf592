"""Reading a server's checkpoint, whichever format it has."""

from copy import deepcopy
from typing import Any

from byzwire.common.config.fingerprints import Fingerprint
from byzwire.common.storage.checkpoints import Checkpoint, States
from byzwire.server.roster import LONGEST_BACKOFF, MOST_STRIKES


def load_current(checkpoint: Checkpoint, states: States) -> dict[str, Any]:
    """Fill `states`, and give the facts, as the current format has both."""
    checkpoint.load_into(states)
    facts = deepcopy(checkpoint.facts)
    if checkpoint.format < 2:  # Its back-off has no cap, and it does not say who sent illegal messages.
        facts["meters"]["waited_for"] = []
        for member in facts["rounds"]["seats"]:
            member["illegal"] = False
            resync = member["resync"]
            resync["strikes"] = min(resync["strikes"], MOST_STRIKES)
            resync["until"] = min(resync["until"], checkpoint.round + LONGEST_BACKOFF)
    if checkpoint.format < 3:  # Each method had its own name for the aggregate, and one state for all else.
        facts["rounds"]["members"] = facts["rounds"].pop("seats")
        for name in vars(states[""]).keys() & {"g", "slopes"}:
            states[""].aggregate = vars(states[""]).pop(name)
        for name in vars(states[""]).keys() & {"w", "v"}:
            setattr(states["downlink."], name, vars(states[""]).pop(name))
    return facts


def fingerprint_of(checkpoint: Checkpoint) -> Fingerprint:
    return dict(checkpoint.facts["terms" if checkpoint.format < 3 else "fingerprint"])
