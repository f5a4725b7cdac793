"""Running the real command."""

import subprocess
import sys

from tests.support.mqtt import until

COMMAND = [sys.executable, "-m", "gateway"]


def run_command(*arguments, cwd=None, status=0, env=None):
    result = subprocess.run([*COMMAND, *map(str, arguments)], cwd=cwd, env=env, capture_output=True, text=True)
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == status, result.stderr
    return result


class Running:
    """A command in the background. A subclass starts `process`, which writes to the file `_log` from `_since` on."""

    _since = 0

    @property
    def log(self):
        """Of the latest start."""
        return self._log.read_bytes()[self._since :].decode(errors="replace")

    def until(self, condition, timeout=60):
        def check():
            result = condition()
            assert result or self.process.poll() is None, self.log
            return result

        return until(check, timeout, lambda: self.log)

    def logs(self, text):
        self.until(lambda: text in self.log)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0, self.log
        assert "Traceback" not in self._log.read_text(errors="replace")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
