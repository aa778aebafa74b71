"""When a stream counts as steady, and as stalled."""

import random

import pytest

from milk_pipes.guard.pulse import Pulse

GLANCE = 0.1


def watched(frame_times, until, is_closed=True, stamped=True):
    """A pulse after each glance at a stream that got its frames at these times."""
    pulse = Pulse(count=0, now=0, age=0)
    for glance in range(1, round(until / GLANCE) + 1):
        now = glance * GLANCE
        past = [time for time in frame_times if time <= now]
        if len(past) == pulse.count:
            pulse.see_no_frame(now)
        else:
            pulse.see_frames(len(past), now, now - past[-1] if stamped else 1e9, is_closed)
    return pulse


def at(hertz, seconds, start=0):
    return [start + (number + 0.5) / hertz for number in range(int(hertz * seconds))]


@pytest.mark.parametrize(
    ("frames", "is_closed", "is_steady"),
    [
        (at(1000, 1), True, True),
        (at(20, 1), True, True),
        (at(15, 10), True, False),
        (at(1000, 0.2), True, False),
        ([time for second in range(10) for time in at(1000, 0.1, second)], True, False),
        (at(100, 1) + at(1, 9, start=1), True, True),
        (at(100, 1) + at(1, 9, start=1), False, False),
        (at(100, 1), False, True),
        (at(100, 1) + at(100, 0.1, start=9), False, True),
    ],
    ids=[
        "fast",
        "20 Hz",
        "slow",
        "a burst",
        "bursts",
        "slowed",
        "slowed while open",
        "stopped",
        "just resumed",
    ],
)
def test_steady(frames, is_closed, is_steady):
    assert watched(frames, 10, is_closed).is_steady is is_steady


@pytest.mark.parametrize(
    ("stall", "hertz", "is_trigger", "limit"),
    [
        (None, 100, True, 1),
        (None, 5, True, None),
        (False, 100, True, None),
        (3, 5, True, 3),
        (3, 5, False, None),
        (3, 100, False, 3),
    ],
)
def test_the_limit_in_force(stall, hertz, is_trigger, limit):
    assert watched(at(hertz, 2), 2).limit(stall, is_trigger) == limit


def test_the_deadline_is_never_early_and_is_exact_for_stamped_frames():
    rng = random.Random(11)
    for _ in range(200):
        frames = at(rng.uniform(20, 500), rng.uniform(0.6, 2))
        assert watched(frames, 3).deadline(1) == pytest.approx(frames[-1] + 1)
        assert 0 <= watched(frames, 3, stamped=False).deadline(1) - (frames[-1] + 1) <= GLANCE


def test_a_stream_that_was_silent_before_it_was_watched_bars_closing_but_does_not_trip_at_once():
    pulse = Pulse(count=5, now=100, age=60)
    assert pulse.is_silent(1)
    assert pulse.deadline(1) == 101
