import stat

import pytest

from app.settings import SettingsError
from app.web.auth.access import LINK_LIFE, SESSION_LIFE, Access, Role
from tests.support.clock import VirtualClock


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
def access(tmp_path, clock):
    return Access.open(tmp_path / "token", clock)


def test_both_tokens_are_made_once_and_for_their_owner_alone(access, tmp_path, clock):
    again = Access.open(tmp_path / "token", clock)
    for name, role in (("token", Role.OPERATOR), ("read-token", Role.READER)):
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o600
        token = (tmp_path / name).read_text().strip()
        assert access.role_of(token) is again.role_of(token) is role


def test_a_token_saved_with_a_bom_and_crlf_works(tmp_path, clock):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfmy-own-token\r\n")
    assert Access.open(tmp_path / "token", clock).role_of("my-own-token") is Role.OPERATOR


@pytest.mark.parametrize("content", [b"", b" \n", b"two words", b"\xff\xfe"])
def test_an_unusable_token_file_is_refused_by_name(tmp_path, clock, content):
    (tmp_path / "token").write_bytes(content)
    with pytest.raises(SettingsError, match=r"token_file: .*token"):
        Access.open(tmp_path / "token", clock)


def test_the_read_token_may_not_equal_the_other(tmp_path, clock):
    for name in ("token", "read-token"):
        (tmp_path / name).write_text("the-same")
    with pytest.raises(SettingsError, match="same token"):
        Access.open(tmp_path / "token", clock)


@pytest.mark.parametrize(("file", "role"), [("token", Role.OPERATOR), ("read-token", Role.READER)])
def test_a_session_outlives_a_restart_but_not_its_token(access, tmp_path, clock, file, role):
    session = access.new_session(role)
    assert Access.open(tmp_path / "token", clock).caller_of(session).role is role
    (tmp_path / file).unlink()
    assert Access.open(tmp_path / "token", clock).caller_of(session) is None


def test_a_session_expires(access, clock):
    session = access.new_session(Role.OPERATOR)
    clock.jump(SESSION_LIFE + 1)
    assert access.caller_of(session) is None


def test_an_edited_session_is_no_session(access):
    session = access.new_session(Role.READER)
    for edited in (session.replace("reader", "operator"), session[:-1], "", "..", "é\udcff"):
        assert access.caller_of(edited) is None


async def test_a_link_works_once_and_not_for_long(access, clock):
    first, second = (access.sign_in_path("/queue").partition("=")[2] for _ in range(2))
    assert [access.redeem(first), access.redeem(first)] == ["/queue", None]
    await clock.advance(LINK_LIFE + 1)
    assert access.redeem(second) is None


def test_two_daemons_on_one_host_keep_separate_cookies(access, tmp_path, clock):
    assert Access.open(tmp_path / "other" / "token", clock).cookie_name != access.cookie_name
