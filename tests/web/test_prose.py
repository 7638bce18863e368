import pytest

from app.web.prose import pieces


@pytest.mark.parametrize(
    ("sentence", "settings"),
    [
        ("Raise `pools.build.max` from 2 to 4", ["pools.build.max"]),
        ("Raise pools.my-ci.max_per_repo.", ["pools.my-ci.max_per_repo"]),
        ("hosts.a.ceiling and admission.mode bind", ["hosts.a.ceiling", "admission.mode"]),
        ("None starts until `autoscale` is `live`, as autoscale is off.", ["autoscale"]),
        ("See github.com, https://github.url/, /etc/hosts.a.ceiling and hosts.ini", []),
        ("Set `pools.NAME.max`, or `pools.a.maximum`, or the pool's `hosts`", []),
        ("Run `stablehand settings set pools.a.max 3`.", []),
    ],
)
def test_only_the_keys_of_settings_are_links(sentence, settings):
    found = list(pieces(sentence))
    assert [piece.text for piece in found if piece.is_setting] == settings
    assert "".join(piece.text for piece in found) == sentence.replace("`", "")


def test_a_lone_backtick_stays_text():
    assert list(pieces("job a`b")) == [("job a`b", False, False)]
