"""What Apprise would post to hosted services. Nothing is sent."""

import json
import subprocess
import sys
from dataclasses import asdict

import pytest

from app.model.problem import error
from app.status.alerts import messages

# In a process of its own, as in the daemon, which must never import Apprise.
RECORD = """
import json, sys, requests
from app.status.alerts.messages import Message
from app.status.alerts.delivery import notify

def record(_session, method, url, data, **_):
    posts[service].append(json.loads(data) if isinstance(data, str) else data)
    reply = requests.Response()
    reply.status_code, reply._content = 200, b"ok"
    return reply

requests.Session.request = record
sys.modules["time"].sleep = lambda _: None
urls, message = json.load(sys.stdin)
posts = {service: [] for service in urls}
for service, url in urls.items():
    assert notify(url, Message(**message)) is None, service
json.dump(posts, sys.stdout)
"""
URLS = {
    "slack": "slack://T000/B000/XXXX",
    "telegram": "tgram://123456789:abcdefg/12345",
    "pushover": f"pover://{'u' * 30}@{'t' * 30}",
}
NAME = "<!channel> @everyone *bold* <a href=x>y</a> [z](http://example.test)"


@pytest.fixture(scope="module")
def posts():
    summary = f"A job waits. {NAME} {'and so on ' * 50}"
    problems = [error("queue", "long", summary, f"Step {n}.", "/") for n in range(10)]
    order = json.dumps([URLS, asdict(messages.begun(problems, "https://ci.test"))])
    command = [sys.executable, "-c", RECORD]
    return json.loads(subprocess.check_output(command, input=order, text=True))


@pytest.mark.parametrize(
    ("service", "limit", "text_of"),
    [
        ("slack", 35_000, lambda post: post["attachments"][0]["text"]),
        ("telegram", 4096, lambda post: post["text"]),
        ("pushover", 1024, lambda post: post["message"]),
    ],
)
def test_a_long_alert_fits_the_service_and_names_stay_text(posts, service, limit, text_of):
    texts = [text_of(post) for post in posts[service]]
    assert max(map(len, texts)) <= limit
    whole = "".join(texts)
    assert "everyone" in whole and "Step 9." in whole
    for markup in ("<!channel", "@everyone", "*bold*", "<a ", "](", "http://"):
        assert markup not in whole
