"""Gives what Harbor's own validator finds wrong with each file."""

import json
import sys
from pathlib import Path

from harbor.utils.trajectory_validator import TrajectoryValidator


def errors(path):
    validator = TrajectoryValidator()
    return [] if validator.validate(Path(path)) else validator.get_errors()


print(json.dumps([errors(path) for path in sys.argv[1:]]))
