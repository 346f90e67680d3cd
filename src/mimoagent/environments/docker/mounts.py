"""Read-only mounts of host directories, for an engine that can see them."""

import csv
import io
from pathlib import Path


def mount_option(target: str, source: Path) -> str:
    fields = io.StringIO()  # The client reads the fields as CSV, and a path may hold a comma.
    csv.writer(fields).writerow(["type=bind", f"source={source.absolute()}", f"target={target}", "readonly"])
    return f"--mount={fields.getvalue().rstrip()}"
