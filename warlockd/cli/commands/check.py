"""`warlockd check`."""

import click

from warlockd.cli.options import env_option, json_option
from warlockd.cli.render import terminal
from warlockd.errors import ConfigError
from warlockd.model import printable
from warlockd.schedule.words import count


@click.command()
@click.option("--config", "config_file", metavar="FILE", help="Default: configs/agent.*, else the service's.")
@env_option
@click.option("--system", is_flag=True, help="Read the config as the service would, with its defaults.")
@json_option
def check(config_file: str | None, environment: str | None, system: bool, as_json: bool) -> None:
    """Find every problem in the config, including actions that do not import.

    Each app is started as its user, and its bootstrap is called. No action is.

    \b
    Example:
      warlockd check --config agent.toml
    """
    from warlockd.config.load import load_config
    from warlockd.daemon.check import Checker

    try:
        config = load_config(config_file, environment, system=system, or_system=True)
    except ConfigError as error:
        if as_json:
            terminal.print_json({"problems": str(error).split("\n"), "warnings": []})
        raise
    checker = Checker(config)
    checker.check()
    problems = [str(problem) for problem in (*config.problems, *checker.problems)]
    warnings = [str(warning) for warning in (*config.warnings, *checker.warnings)]
    if as_json:
        terminal.print_json({"problems": problems, "warnings": warnings})
    for warning in warnings:
        terminal.warn(f"warning: {warning}")
    if problems:
        raise ConfigError("\n".join(problems))
    if not as_json:
        counts = f"{count(len(config.schedules), 'schedule')} in {count(len(config.apps), 'app')}"
        summary = (
            f"{config.file} is good: {counts}." if config.file else "No config file: the defaults apply."
        )
        click.echo(printable(summary))
