"""Where Apprise would send for each line that the Alerts page offers. Nothing is sent."""

import json
import re
import subprocess
import sys

from app.status.alerts.services import ALERT_SERVICES, service_of

# This runs in a process of its own, because the daemon must never import Apprise.
RECORD = """
import json, smtplib, socket, sys, requests
from unittest import mock
from app.status.alerts.messages import Message
from app.status.alerts.delivery import notify

def record(_session, method, url, data=None, params=None, **_):
    sent[name] = f"{requests.Request(method, url, params=params).prepare().url} {data}"
    reply = requests.Response()
    reply.status_code, reply._content = 200, b"ok"
    return reply

requests.Session.request = record
socket.socket.connect = socket.getaddrinfo = None
smtplib.SMTP, sent = mock.MagicMock(), {}
smtplib.SMTP.return_value.sendmail.return_value = {}  # No recipient is refused.
for name, url in json.load(sys.stdin).items():
    assert notify(url, Message("Title", "Body", "info")) is None, name
    sent.setdefault(name, str(smtplib.SMTP.mock_calls))
json.dump(sent, sys.stdout)
"""
FILLED_IN = {
    "TEAM": "T0123",
    "BOT": "B0456",
    "SECRET": "s3cretT0ken",
    "WEBHOOK_ID": "123456",
    "REGION": "default1.2a.environment",
    "WORKFLOW_ID": "abc123",
    "BOT_TOKEN": "123456789:abc-def",
    "CHAT_ID": "-10042",
    "TOPIC": "ci-x7",
    "USER_KEY": "u" * 30,
    "APP_TOKEN": "t" * 30,
    "USER": "me%40example.test",
    "PASSWORD": "p%40ss%2Fword",
    "SMTP_HOST": "smtp.example.test",
    "SENDER": "ci@example.test",
    "RECIPIENT": "ops@example.test",
    "HOST": "hook.example.test",
    "PATH": "ci",
}
# The last part of each shows that the message has the service's own format.
EXPECTED = {
    "Slack": ["https://hooks.slack.com/services/T0123/B0456/s3cretT0ken", '"attachments"'],
    "Discord": ["https://discord.com/api/webhooks/123456/s3cretT0ken", '"content"'],
    "Microsoft Teams": ["/workflows/abc123/triggers/", "sig=s3cretT0ken", "AdaptiveCard"],
    "Telegram": ["https://api.telegram.org/bot123456789:abc-def/", '"chat_id": -10042'],
    "ntfy": ["https://ntfy.sh", '"topic": "ci-x7"'],
    "Pushover": ["https://api.pushover.net/", f"'user': '{'u' * 30}'", f"'token': '{'t' * 30}'"],
    "E-mail": [
        "call('smtp.example.test', 587",
        "starttls(",
        "login('me@example.test', 'p@ss/word')",
        "sendmail('ci@example.test', ['ops@example.test']",
    ],
    "Your own hook": ["https://hook.example.test/ci", '"title": "Title"', '"message": "Body"'],
}


def test_each_line_reaches_its_service_once_it_is_filled_in():
    urls = {
        each.name: re.sub("[A-Z_]{3,}", lambda blank: FILLED_IN[blank[0]], each.url)
        for each in ALERT_SERVICES
    }
    command = [sys.executable, "-c", RECORD]
    sent = json.loads(subprocess.check_output(command, input=json.dumps(urls), text=True))
    for name, url in urls.items():
        assert [part for part in EXPECTED[name] if part not in sent[name]] == [], sent[name]
        assert service_of(url) in (name, None)
