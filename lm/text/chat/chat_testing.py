"""Sends requests to chat_dump, whose source describes them."""

import json
import os
import subprocess
from typing import Any


def ask(requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The answer to each request, all from one process."""
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    result = subprocess.run(
        [os.environ["DUMP"]], input=lines.encode(), stdout=subprocess.PIPE, check=True
    )
    return [json.loads(line) for line in result.stdout.splitlines()]
