"""A container's health check, for an image that has no curl: exits 0 if this container's process is ready."""

import http.client
import os
import sys


def main() -> int:
    link = http.client.HTTPConnection("127.0.0.1", int(os.environ.get("LIMBO_HEALTH_PORT", "8000")), timeout=8)
    try:
        link.request("GET", "/readyz")
        answer = link.getresponse()
        print(answer.read().decode(), end="")
    except (OSError, http.client.HTTPException) as error:
        print(error)
        return 1
    return int(answer.status != 200)


if __name__ == "__main__":
    sys.exit(main())
