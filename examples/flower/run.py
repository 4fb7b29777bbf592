"""`python run.py server ADDRESS`, and for each N from 0 to 3 `python run.py N ADDRESS`."""

import sys

from client import DigitsClient

import byzwire

role, address = sys.argv[1:]
if role == "server":
    held_out = DigitsClient(4)

    def evaluate(parameters):
        loss, _, metrics = held_out.evaluate(parameters, {})
        return {"loss": loss, **metrics}

    first, experiment = held_out.get_parameters({}), {"rounds": 10, "workers": 4}
    result = byzwire.serve(first, experiment, listen=address, keys="keys", evaluate=evaluate)
    print(f"accuracy {result.summary['accuracy']:.3f}")
else:
    byzwire.join_flower(DigitsClient(int(role)), address, id=int(role), keys="keys")
