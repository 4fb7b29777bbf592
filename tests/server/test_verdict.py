import pytest

from byzwire.server.monitoring.verdict import Losses


@pytest.mark.parametrize(
    ("losses", "harm", "doubt"),
    [
        ([0.69, 0.3, 0.31], None, None),
        ([0.1, 0.103], None, None),
        ([1e-12, 1e-6], None, None),
        ([-2.0, -1.99], None, None),
        ([0.693, 0.58, 0.733], "rose from 0.693 to 0.733", "rose again"),
        ([2.303, 1.57, 2.397], "rose from 2.303 to 2.397", "rose again"),
        ([0.69, None], "rose from 0.69 to inf", "rose again"),
        ([2.3, 0.41, 1.81], None, "rose again, from 0.41 to 1.81"),
        ([None, None], None, "cannot tell harm"),
    ],
)
def test_what_the_course_of_the_loss_says(losses, harm, doubt):
    for said, expected in [(Losses(losses).harm([]), harm), (Losses(losses).doubt([]), doubt)]:
        assert expected in said if expected else said is None


def test_workers_that_were_left_out_are_named_as_a_cause():
    assert "the data of workers 3, 5 was left out" in Losses([1, 2]).harm([3, 5])
