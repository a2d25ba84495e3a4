"""`python -m icflib` is the `icflib` command."""

from icflib.study.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
