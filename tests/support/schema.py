"""The installed JSON Schema of report.json."""

import functools
import json

from product import PREFIX

SCHEMA_FILE = PREFIX / "share/doc/rankwatch/docs/report.schema.json"


@functools.cache
def validator():
    from jsonschema import Draft202012Validator  # slow to import, and most tests do without

    return Draft202012Validator(json.loads(SCHEMA_FILE.read_text()))


def violations(report):
    return [f"{error.json_path}: {error.message}" for error in validator().iter_errors(report)]
