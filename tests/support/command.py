"""Running the real command."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "gateway"]


def run_command(*arguments, cwd=None, status=0, env=None):
    result = subprocess.run([*COMMAND, *map(str, arguments)], cwd=cwd, env=env, capture_output=True, text=True)
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == status, result.stderr
    return result
