"""A worker whose jobs misbehave on request."""

import json
import os
import sys
import time

print("{}", flush=True)
for count, line in enumerate(sys.stdin, 1):
    request = json.loads(line)
    held = b"x" * (300 * 2**20 * (request["job"] == "grow"))
    if request["job"] == "crash":
        os._exit(9)
    time.sleep({"hang": 60, "grow": 60, "slow": 0.5}.get(request["job"], 0))
    print(
        json.dumps({"value": {"count": count, "tokens": [name for name in os.environ if "TOKEN" in name]}}), flush=True
    )
