import json

import pytest
import yaml
from pydantic import ValidationError

from app.settings import Settings
from app.simulator import manifest as github
from app.web.setup.answers import AppAnswers, complaint
from app.web.setup.host_steps import runs_on
from app.web.setup.manifest import creation_url, manifest_for

READS = {"actions": "read", "metadata": "read"}
ORIGIN = "http://127.0.0.1:8470"


def answers(**typed):
    return AppAnswers(**{"github_url": "github.com", "account": "acme", "kind": "org", **typed})


@pytest.mark.parametrize(
    ("typed", "beyond_reading"),
    [
        ({"kind": "org", "account": "a" * 39}, {"organization_self_hosted_runners": "write"}),
        ({"kind": "repo", "webhook_url": "ci.example.com"}, {"administration": "write"}),
        (
            {"kind": "personal", "read_workflows": "on"},
            {"administration": "write", "contents": "read"},
        ),
    ],
)
def test_the_manifest_asks_for_only_what_the_answers_need(typed, beyond_reading):

    manifest = manifest_for(answers(**typed), ORIGIN)
    assert github.parse(json.dumps(manifest), allow_loopback=False)
    assert manifest["default_permissions"] == READS | beyond_reading
    assert ("hook_attributes" in manifest) == ("webhook_url" in typed)
    assert manifest["redirect_url"] == f"{ORIGIN}/setup/created"
    assert manifest["public"] is False


def test_answers_are_read_as_people_type_them():
    typed = answers(
        github_url=" GitHub.com/acme ", account="https://github.com/acme/", webhook_url="ci.acme.io"
    )
    assert typed.webhook_url == "https://ci.acme.io/webhook"
    assert (
        creation_url(typed, "s")
        == "https://github.com/organizations/acme/settings/apps/new?state=s"
    )
    personal = answers(account="@me", kind="personal")
    assert creation_url(personal, "s") == "https://github.com/settings/apps/new?state=s"


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ({"account": "acme inc"}, "Organization: write its name"),
        ({"account": "acme/web"}, "Organization: write its name"),
        ({"github_url": "ftp://x"}, "GitHub address"),
        ({"github_url": "https://x; script-src *"}, "GitHub address"),
        ({"webhook_url": "http://192.168.1.4:8470"}, "GitHub cannot reach"),
        ({"webhook_url": "localhost:8470"}, "GitHub cannot reach"),
    ],
)
def test_a_wrong_answer_is_named(typed, words):
    with pytest.raises(ValidationError) as refusal:
        answers(**typed)
    assert words in complaint(refusal.value)


def test_the_line_to_paste_is_yaml_for_any_label():

    labels = ["build", "3.10", "true", "a: b", "*x", "#y"]
    settings = Settings(hosts={"a": {"trust_jobs": True}}, pools={"p": {"labels": labels}})
    assert yaml.safe_load(runs_on(settings)) == {"runs-on": ["self-hosted", *labels]}
