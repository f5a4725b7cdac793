"""The product as a user installs it: outside the checkout, with only its declared dependencies."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.timeout(400)
def test_the_wheel_runs_the_demo(tmp_path):
    def run(*arguments, **options):
        return subprocess.run(arguments, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True, **options).stdout

    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    run(sys.executable, "-m", "venv", "venv")
    (wheel,) = tmp_path.glob("*.whl")
    run("venv/bin/pip", "install", "-q", "--no-compile", "-c", ROOT / "requirements.lock", f"{wheel}[demo]")
    # A real gateway's settings must not reach the demo.
    env = os.environ | {"PCA_GATEWAY_TOPIC": "#", "PCA_GATEWAY_USERNAME": "someone"}
    shown = run("venv/bin/pca-gateway", "demo", "--duration", "26", "--http", "127.0.0.1:0", env=env)
    story = (
        r"Injecting a fault: the inboard bearing of sim01.*ALARM raised[^\n]*sim01: inboard_bearing[^\n]*°C"
        r".*Mending.*ALARM cleared.*bytes saved"
    )
    assert re.search(story, shown, re.DOTALL), shown
    assert shown.count("ALARM") == shown.count("sim01: inboard_bearing") == 3  # raised, worse and cleared
