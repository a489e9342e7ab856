"""Make `Chat()` open the GGUF of a Hub model for the rest of this process. The guides start with it.

    %run scripts/use_model.py REPO

`RISHI_TEST_MODEL` names another model to use in its place.
"""

import os
import subprocess
import sys
from pathlib import Path


def use_model(repo: str) -> None:
    make = [sys.executable, Path(__file__).with_name('make_gguf.py'), repo]
    os.environ['RISHI_MODEL'] = os.environ.get('RISHI_TEST_MODEL') or subprocess.check_output(make, text=True).strip()


use_model(sys.argv[1])
