"""Pipelines share one tmux server, which starts with the first session and exits with the last."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from milk_pipes.operate.host.tmux import server_of

ROUNDS = 40


def sessions():
    return {pane.session for pane in server_of(None).panes()}


def open_session(name):
    server_of(None).run([["new-session", "-d", "-s", name, "sleep", "60"]])


def close_sessions(*names):
    server_of(None).kill_sessions(names)


def about_at_once(chance, *calls):
    def after(seconds, call):
        time.sleep(seconds)
        call()

    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(after, [chance.uniform(0, 0.01) for _ in calls], calls))


def test_a_server_that_another_command_is_starting(embedded):
    chance = random.Random(1)
    for _ in range(ROUNDS):
        about_at_once(chance, lambda: open_session("one"), lambda: open_session("two"), sessions, sessions)
        assert sessions() == {"one", "two"}
        close_sessions("one", "two")


def test_a_server_that_exits_as_other_commands_need_it(embedded):
    chance = random.Random(2)
    for _ in range(ROUNDS):
        open_session("last")
        arrivals = [lambda: open_session("one"), lambda: open_session("two")]
        about_at_once(chance, lambda: close_sessions("last"), *arrivals, sessions)
        assert sessions() == {"one", "two"}
        close_sessions("one", "two")
