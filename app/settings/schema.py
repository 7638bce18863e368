"""Builds a JSON Schema of the config file, with which an editor completes and checks the file."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from app.settings.describe import default_of
from app.settings.tree import Settings


class _ForToml(GenerateJsonSchema):
    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        # TOML has no null, and leaves the key out instead.
        return self.generate_inner(schema["schema"])

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        numbers = {"type": ["string", "number"]} if schema.get("coerce_numbers_to_str") else {}
        return super().str_schema(schema) | numbers

    def time_schema(self, schema: core_schema.TimeSchema) -> JsonSchemaValue:
        return {"type": "string"}  # JSON Schema's format `time` would demand seconds and a zone.

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        """Defaults are given as they are written: `"15s"`, not 15."""
        section = super().model_schema(schema)
        for name, field in schema["cls"].model_fields.items():
            if (default := default_of(field)) is not None:
                section["properties"][field.alias or name]["default"] = default
        return section

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def config_schema() -> dict[str, Any]:
    schema = Settings.model_json_schema(schema_generator=_ForToml)
    return {"$schema": _ForToml.schema_dialect, **schema, "title": "stablehand.toml"}
