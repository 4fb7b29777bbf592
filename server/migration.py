"""The facts of a server's checkpoint, as the current format has them."""

from copy import deepcopy
from typing import Any

from byzwire.common.checkpoints import Checkpoint
from byzwire.server.seat import LONGEST_BACKOFF, MOST_STRIKES


def current_facts(checkpoint: Checkpoint) -> dict[str, Any]:
    facts = deepcopy(checkpoint.facts)
    if checkpoint.format == 1:  # Its back-off has no cap, and it does not say who sent illegal messages.
        facts["meters"]["waited_for"] = []
        for seat in facts["rounds"]["seats"]:
            seat["illegal"] = False
            seat["resync"] = {
                "strikes": min(seat["resync"]["strikes"], MOST_STRIKES),
                "until": min(seat["resync"]["until"], checkpoint.round + LONGEST_BACKOFF),
            }
    return facts
