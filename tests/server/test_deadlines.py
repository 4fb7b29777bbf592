import math

import pytest

from byzwire.server.deadlines import Activity, Deadlines


def late_at(*, rate=0, working_until=-math.inf, arrives_by=0, back_by=math.inf, stuck=False, longest=10**8):
    """The first second at which a worker that moves `rate` bytes a second is late, with a timeout of 60."""
    deadlines = Deadlines(0, 60, longest)
    for now in range(10**5):
        activity = Activity(0, "request", rate * now, min(now, working_until), arrives_by, back_by, stuck)
        if deadlines.latest(now, [activity]) <= now:
            return now
    raise AssertionError("it never ended")


@pytest.mark.parametrize(
    ("worker", "second"),
    [
        ({}, 60),
        ({"rate": 5000}, 120),
        ({"rate": 20_000}, 3600 + 10_000),
        ({"rate": 10**9, "stuck": True}, 60),
        ({"working_until": 500}, 560),
        ({"working_until": math.inf, "longest": 0}, 3600),
        ({"arrives_by": 50}, 110),
        ({"back_by": 10}, 10),
    ],
)
def test_a_deadline_follows_progress_and_still_comes(worker, second):
    assert late_at(**worker) == second


def test_a_new_request_gets_a_new_timeout():
    deadlines = Deadlines(0, 60, 0)
    for now, request, due in [(0, "first", 60), (50, "first", 60), (55, "second", 115)]:
        assert deadlines.latest(now, [Activity(0, request, 0, -math.inf, 0, math.inf, False)]) == due
