"""Writes the man page and the shells' completions from the commands, into the folder given."""

import inspect
import sys
from collections.abc import Iterator
from pathlib import Path

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from warlockd import __version__
from warlockd.cli import group

_CLOSING_SECTIONS = {
    "EXIT STATUS": {
        "0": "Success.",
        "1": "Failure.",
        "2": "The command line was not understood.",
        "78": "The config is bad.",
    },
    "ENVIRONMENT": {
        "WARLOCKD_SOCKET": "The daemon's socket. Without it, the user's own daemon, else the service.",
        "WARLOCKD_APP": "The configured app in which submitted tasks run.",
        "APPLICATION_ENV": "The config's environment.",
    },
    "FILES": {
        "/etc/warlockd/warlockd.toml": "The service's config.",
        "/etc/warlockd/conf.d/": "A TOML or JSON file for each app.",
        "/run/warlockd/warlockd.sock": "The service's socket, for root and the warlockd group.",
        "/var/lib/warlockd/": "The task store and the history.",
        "~/.config/warlockd/warlockd.toml": "The user unit's config.",
        "/usr/share/doc/warlockd/docs/": "The manual.",
    },
}


def escape(text: str) -> str:
    """Escapes a line for roff, with dashes and quotes that can be pasted into a shell."""
    spellings = {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", "^": r"\(ha"}
    return r"\&" + text.translate(str.maketrans(spellings))


def paragraphs(text: str | None) -> Iterator[str]:
    for paragraph in inspect.cleandoc(text or "").partition("\f")[0].split("\n\n"):
        first, *rest = lines = paragraph.split("\n")
        yield ".PP"
        # As in click, a paragraph that starts with \b keeps its lines.
        yield from [".EX", *map(escape, rest), ".EE"] if first.strip() == "\b" else map(escape, lines)


def definitions(terms: dict[str, str]) -> Iterator[str]:
    for term, meaning in terms.items():
        yield from (".TP", rf"\fB{escape(term)}\fR", escape(" ".join(meaning.split())))


def describe(command: click.Command, context: click.Context) -> Iterator[str]:
    yield from paragraphs(command.help)
    yield from definitions(dict(filter(None, (each.get_help_record(context) for each in command.params))))


def man_page() -> Iterator[str]:
    top = click.Context(group, info_name="warlockd")
    yield f'.TH WARLOCKD 1 "" "warlockd {__version__}" "User Commands"'
    yield from (".SH NAME", r"warlockd \- background tasks and cron schedules for one host")
    yield from (".SH SYNOPSIS", ".B warlockd", escape(" ".join(group.collect_usage_pieces(top))))
    yield from (".SH DESCRIPTION", *describe(group, top), ".SH COMMANDS")
    for name in group.list_commands(top):
        command = group.get_command(top, name)
        assert command
        context = click.Context(command, top, name)
        yield ".SS " + escape(" ".join(["warlockd", name, *command.collect_usage_pieces(context)]))
        yield from describe(command, context)
    for title, terms in _CLOSING_SECTIONS.items():
        yield from (f".SH {title}", *definitions(terms))
    yield from (".SH SEE ALSO", ".BR crontab (5),", ".BR journalctl (1),", ".BR systemctl (1)")


def completions() -> dict[str, str]:
    bash, fish, zsh = (
        shell(group, {}, "warlockd", "_WARLOCKD_COMPLETE").source()
        for shell in (BashComplete, FishComplete, ZshComplete)
    )
    # zsh loads the file at the first Tab, which click 8.1.3's script would spend on registering itself.
    zsh = zsh.replace("\ncompdef _warlockd_completion warlockd;", '\n_warlockd_completion "$@"')
    return {"bash/warlockd": bash, "fish/warlockd.fish": fish, "zsh/_warlockd": zsh}


if __name__ == "__main__":
    files = {f"completion/{name}": script for name, script in completions().items()}
    for name, text in {"warlockd.1": "\n".join(man_page()) + "\n", **files}.items():
        path = Path(sys.argv[1], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
