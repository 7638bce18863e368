from dataclasses import replace

from app.model.problem import error
from app.status.alerts import messages
from app.status.alerts.policy import advance

AFTER, STEP = 120, 2


def broken(name, **more):
    return error("host", name, f"{name} is down.", "Mend it.", "/", "No answer.", since=1.0, **more)


def told(seconds, problems_at):
    """When something was said, and of which problems."""
    episodes, log = {}, []
    for now in range(0, seconds, STEP):
        episodes, begun, cleared = advance(episodes, problems_at(now), STEP, AFTER)
        log += [(now, "begun", *(each.headline[0] for each in begun))] if begun else []
        log += [(now, "cleared", *(each.headline[0] for each in cleared))] if cleared else []
    return log


def during(**spans):
    return lambda now: [broken(name) for name, (start, end) in spans.items() if start <= now < end]


def test_a_problem_is_told_once_it_has_lasted_and_once_it_has_stayed_away():
    assert told(9000, during(a=(0, 5000))) == [(120, "begun", "a"), (5118, "cleared", "a")]


def test_a_short_problem_is_never_told_however_often_it_comes():
    assert told(9000, lambda now: [broken("a")] if now % 300 < 100 else []) == []


def test_what_begins_and_ends_together_is_one_message_each():
    assert told(2000, during(a=(0, 1000), b=(30, 1020), c=(500, 1500))) == [
        (120, "begun", "a", "b"),
        (620, "begun", "c"),
        (1118, "cleared", "a", "b"),
        (1618, "cleared", "c"),
    ]


def test_a_problem_that_flaps_quickly_is_one_episode():
    log = told(9000, lambda now: [broken("a")] if now < 7200 and now % 60 < 30 else [])
    assert [what for _, what, _ in log] == ["begun", "cleared"]


def test_a_problem_that_flaps_slowly_falls_silent():
    log = told(86400, lambda now: [broken("a")] if now % 600 < 300 else [])
    assert [what for _, what, _ in log] == ["begun", "cleared", "begun", "cleared", "begun"]


def test_a_long_wait_is_not_held_back_further():
    assert told(10, lambda _: [broken("a", overdue=True)]) == [(0, "begun", "a")]


def test_nothing_is_called_over_while_a_restarted_daemon_is_still_looking():
    episodes = advance({}, [broken("a")], STEP, 0).episodes
    assert not advance(episodes, [], 30, 0, starting_up=True).cleared
    assert advance(episodes, [], 30, 0).cleared


def test_a_job_name_is_no_mention_link_or_markup():
    name = "@everyone <!channel> <@U1> [x](https://a.test) **b** _i_ ~~s~~ `c` ||h|| \x1b\u202e\nz"
    problem = replace(broken("a"), headline=f"{name} has waited.", detail=f"max_per_repo is {name}")
    message = messages.begun([problem], "https://ci.test")
    said = f"{message.title} {message.body}"
    active = ["@e", "<!", "<@", "](", "://a", "*", " _i", "~", "`", "||", "\x1b", "\u202e", "\nz"]
    assert not [mark for mark in active if mark in said]
    assert "max_per_repo" in said and message.body.endswith("Mend it.\nhttps://ci.test/")


def test_what_lapses_without_proof_of_a_repair_is_not_called_cleared():
    episodes = advance({}, [broken("a", lapses=True)], AFTER, 0).episodes
    message = messages.cleared(advance(episodes, [], AFTER, 0).cleared, "")
    assert (message.title, message.kind) == ("Stablehand, no longer seen: a is down", "info")
    assert "cleared" not in message.body.lower()
