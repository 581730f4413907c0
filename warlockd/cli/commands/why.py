"""`warlockd why`."""

import time

import click

from warlockd.cli.options import json_option
from warlockd.cli.render import terminal
from warlockd.cli.target import Target, target_options
from warlockd.errors import Unavailable


@click.command()
@click.argument("tag")
@json_option
@target_options
def why(target: Target, tag: str, as_json: bool) -> None:
    """Say why a schedule last ran or did not, and when it runs next.

    If the daemon is stopped, the answer comes from the config and the history, by the daemon's own rules.

    \b
    Example:
      warlockd why nightly-report
    """
    from warlockd.cli.render.why import print_explanation
    from warlockd.reports import why as report

    explanation: report.Explanation
    try:
        explanation = report.ask_daemon(target.connect(), tag)
    except Unavailable:
        from warlockd.config.load import load_config
        from warlockd.host.locks import is_listening

        config = load_config(target.config_file, target.environment, or_system=True)
        if config.file is None or is_listening(config.socket_path):
            raise
        explanation = report.ask_files(config, tag, time.time())
        if config.system:
            target = target._replace(config_file=config.file)
    if as_json:
        terminal.print_json(report.as_json(explanation))
    else:
        print_explanation(explanation, target.start_command)
