"""`warlockd metrics`."""

import contextlib
import os

import click

from warlockd.cli.options import json_option
from warlockd.cli.render import terminal
from warlockd.cli.target import Target, target_options
from warlockd.errors import Unavailable, WarlockdError


@click.command()
@click.option(
    "-o", "--output", metavar="FILE", help="Replace this file in one step, for a textfile collector."
)
@json_option
@target_options
def metrics(target: Target, output: str | None, as_json: bool) -> None:
    """Print metrics for Prometheus.

    If the daemon is stopped, the only metric is `warlockd_up 0`, and the command fails.

    \b
    Example:
      warlockd metrics -o /var/lib/prometheus/node-exporter/warlockd.prom
    """
    from warlockd.reports import metrics as report

    if output and as_json:
        raise click.UsageError("--output writes Prometheus text, so it does not go with --json")

    def publish(families: list[report.Family]) -> None:
        if as_json:
            terminal.print_json_list(report.as_json(families))
        elif output:
            _replace_file(output, report.as_text(families))
        else:
            terminal.print_output(report.as_text(families))

    try:
        families = report.collect(target.connect())
    except Unavailable:
        publish([report.up(False)])
        raise
    publish(families)


def _replace_file(path: str, text: str) -> None:
    from warlockd.host import links

    # The collector may read any *.prom file at any moment, so the draft has another suffix.
    suffix, draft = f".{os.urandom(4).hex()}.draft", ""
    try:
        draft = links.resolve(path + suffix)
        with open(draft, "x", encoding="utf-8") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(text)
        os.replace(draft, draft.removesuffix(suffix))
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise WarlockdError(f"cannot write {path}: {error.strerror}") from None
