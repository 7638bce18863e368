"""Checks requests, replies and webhook payloads against GitHub's OpenAPI description.

with conforming(sim):                   # on leaving, fails if any request broke the description
    ...
with conforming(sim, replies=True):     # the simulator's replies and payloads too; slower
    ...
"""

import json
from contextlib import contextmanager
from functools import cache

from openapi_schema_validator import OAS30Validator, oas30_format_checker

from tests.support.needs import corpus

NOT_IN_THE_CORPUS = {
    "/repos/{owner}/{repo}/pulls/{pull_number}",
    "/repos/actions/runner/releases/tags/{tag}",
}


def admitting_null(node):
    if node.get("nullable") and "enum" in node:
        node["enum"].append(None)
    return node


@cache
def description():
    """The description, less two slips that GitHub's own replies would fail.

    Nullable enums leave null out, and an installation's account has to be a user and an enterprise.
    """
    loaded, extra = (
        json.loads(corpus(name).read_text(), object_hook=admitting_null)
        for name in ("github-openapi.json", "github-openapi-extra.json")
    )
    loaded["paths"] |= extra["paths"]
    for kind, components in extra["components"].items():
        loaded["components"].setdefault(kind, {}).update(components)
    account = loaded["components"]["schemas"]["installation"]["properties"]["account"]
    account["anyOf"] = account.pop("allOf")
    return loaded


def resolved(node):
    while "$ref" in node:
        _, *keys = node["$ref"].split("/")
        node = description()
        for key in keys:
            node = node[key]
    return node


def schema_errors(schema, value):
    rooted = {**schema, "components": description()["components"]}
    validator = OAS30Validator(rooted, format_checker=oas30_format_checker)
    return [f"{error.json_path}: {error.message[:300]}" for error in validator.iter_errors(value)]


def json_schema(holder):
    return resolved(holder).get("content", {}).get("application/json", {}).get("schema")


def operation(exchange):
    return description()["paths"].get(exchange.route, {}).get(exchange.method.lower())


def typed(text, schema):
    if schema.get("type") == "integer" and text.isdecimal():
        return int(text)
    if schema.get("type") == "boolean":
        return {"true": True, "false": False}.get(text, text)
    return text


def query_errors(described, query):
    parameters = map(resolved, described.get("parameters", []))
    schemas = {each["name"]: each["schema"] for each in parameters if each["in"] == "query"}
    for name, text in query.items():
        if name not in schemas:
            yield f"unknown query parameter {name}"
        elif name != "created":  # Described as a date-time, though it takes search syntax.
            yield from schema_errors(schemas[name], typed(text, resolved(schemas[name])))


def request_errors(exchange):
    if not (described := operation(exchange)):
        return ["no such operation"]
    errors = list(query_errors(described, exchange.query))
    body = described.get("requestBody")
    if exchange.body is not None:
        errors += schema_errors(json_schema(body), exchange.body) if body else ["unexpected body"]
    elif body and body.get("required") and exchange.status != 401:
        errors.append("missing body")
    return errors


def reply_errors(exchange):
    if exchange.status in {0, 204, 304} or isinstance(exchange.reply, str):
        return []
    if exchange.status >= 300:  # The description leaves most of these out.
        return schema_errors({"$ref": "#/components/schemas/basic-error"}, exchange.reply)
    if not (reply := operation(exchange)["responses"].get(str(exchange.status))):
        return [f"undescribed status {exchange.status}"]
    return schema_errors(json_schema(reply), exchange.reply)


def payload_name(event, payload):
    return "-".join(filter(None, [event, payload.get("action")])).replace("_", "-")


def payload_errors(event, payload):
    described = description()["x-webhooks"][payload_name(event, payload)]["post"]
    return schema_errors(json_schema(described["requestBody"]), payload)


class Conformance:
    """What was wrong, and which operations and webhooks were seen to succeed."""

    def __init__(self, replies):
        self.replies = replies
        self.errors = []
        self.operations = set()
        self.webhooks = set()

    def check_exchange(self, exchange):
        if exchange.route in NOT_IN_THE_CORPUS:
            return
        errors = request_errors(exchange) + (reply_errors(exchange) if self.replies else [])
        self.errors += [f"{exchange.method} {exchange.path}: {error}" for error in errors]
        if 200 <= exchange.status < 300:
            self.operations.add((exchange.method.lower(), exchange.route))

    def check_delivery(self, delivery):
        if self.replies:
            self.webhooks.add(name := payload_name(delivery.event, delivery.payload))
            errors = payload_errors(delivery.event, delivery.payload)
            self.errors += [f"{name}: {error}" for error in errors]


@contextmanager
def conforming(sim, *, replies=False):
    description()
    conformance = Conformance(replies)
    sim.traffic.observers.append(conformance.check_exchange)
    sim.webhooks.observers.append(conformance.check_delivery)
    try:
        yield conformance
    finally:
        sim.traffic.observers.remove(conformance.check_exchange)
        sim.webhooks.observers.remove(conformance.check_delivery)
    assert not conformance.errors, "\n".join(dict.fromkeys(conformance.errors))
