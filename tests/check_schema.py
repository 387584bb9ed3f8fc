"""check_schema.py SCHEMA LOG: validates each record of an audit log."""

import json
import sys
from pathlib import Path

from jsonschema import Draft202012Validator

validator = Draft202012Validator(json.loads(Path(sys.argv[1]).read_text()))
for line in Path(sys.argv[2]).read_bytes().splitlines():
    validator.validate(json.loads(line))
