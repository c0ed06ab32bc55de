"""Print each dependency, pinned to the oldest version that pyproject.toml allows.

`make test-oldest` installs them. The tools for testing are left free.
"""

import re
import tomllib
from pathlib import Path


def requirements():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    groups = [extras[name] for name in extras if name not in ("test", "integration", "dev")]
    return [requirement for group in (project["dependencies"], *groups) for requirement in group]


def oldest(requirement):
    bounded = re.match(r"([\w.-]+)(?:\[.*\])? *[>=]= *(\d+(?:\.\d+)*)", requirement)
    if not bounded:
        raise ValueError(f"{requirement} needs a lower bound in pyproject.toml.")
    return "==".join(bounded.groups())


if __name__ == "__main__":
    print("\n".join(map(oldest, requirements())))
