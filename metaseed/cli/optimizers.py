"""`metaseed optimizers`."""

from argparse import ArgumentParser, Namespace

from metaseed.cli.terminal import show_table


def add_options(parser: ArgumentParser) -> None:
    """There are none."""


def command(given: Namespace) -> None:
    """List the optimizers that are installed, with their parameters."""
    import inspect

    from metaseed.optimize.registry import list_optimizers, optimizer_class

    rows = []
    for name in list_optimizers():
        cls = optimizer_class(name)
        summary = (cls.__doc__ or "").strip().partition("\n")[0]
        parameters = [
            p.name if p.default is p.empty else f"{p.name}={p.default}"
            for p in inspect.signature(cls).parameters.values()
        ]
        rows.append((name, summary))
        if parameters:
            rows.append(("", "  " + " ".join(parameters)))
    show_table(("name", "what it is, and its parameters"), rows)
