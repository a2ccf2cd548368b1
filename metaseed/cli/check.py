"""`metaseed check`."""

from argparse import ArgumentParser, Namespace

from metaseed.cli.terminal import show

_MARKS = {"passed": "ok    ", "advice": "advice", "failed": "FAILED"}


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "optimizer", metavar="FILE.py", help="A file that defines optimizers, or a registered name."
    )


def command(given: Namespace) -> int:
    """Check that an optimizer keeps the rules, and say what to change where it does not."""
    from metaseed.optimize.conformance import run_checks
    from metaseed.study.specs import optimizer_builders

    failures = 0
    for label, build in optimizer_builders(given.optimizer).items():
        show(label)
        try:
            instance = build()
        except ValueError as error:
            show(f"  {_MARKS['failed']}  {error}")
            failures += 1
            continue
        for check, status, remedy in run_checks(instance):
            show(f"  {_MARKS[status]}  {check}")
            if remedy:
                show(f"          {remedy}")
            failures += status == "failed"
    show(f"{failures} failed." if failures else "No check failed.")
    return 1 if failures else 0
