"""Takes from a site's `manage.py`, `wsgi.py` or `asgi.py` what it does to prepare for Django.

Such a file may set variables, extend the import path or install a database driver. It may also do real work
or start a server, which a run must not repeat. So the file is read and not run: a statement is carried out
only if every call in it is one of those listed here, and a module is imported only for such a statement.
"""

import ast
import contextlib
import re
import sys
from typing import Any

_PREPARATIONS = re.compile(
    r"""(?x)
    (os\.)?(environ\.\w+|getenv|getcwd) | (os|sys)\.path\.\w+ | (site\.)?addsitedir
    | str | (pathlib\.)?Path | (path\.)?(abspath|dirname|join|realpath)
    | .*\.(absolute|exists|is_file|joinpath|resolve|with_name|lower|split|strip)
    | (.*\.)?((find|load|read)_(dot)?env|install_as_MySQLdb)
    | settings\.configure | sys\.modules\.\w+ | compat\.register
    """
)
_LAUNCH = re.compile(r"django\.setup|(.*\.)?(execute_from_command_line|get_[aw]sgi_application)")


def prepare_as(name: str, file: str, source: bytes) -> None:
    """`name` is the `__name__` that the file has in the site's own process."""
    names = {"__name__": name, "__package__": name.rpartition(".")[0], "__file__": file}
    argv, sys.argv = sys.argv, [file, "help"]
    try:
        _Reader(names).follow(ast.parse(source, file).body)
    finally:
        sys.argv = argv


class _Reader:
    """Goes through a file's statements in the order in which Python would."""

    def __init__(self, names: dict[str, Any]) -> None:
        self._names = names
        self._imports: dict[str, ast.stmt] = {}
        self._functions: dict[str, list[ast.stmt]] = {}

    def follow(self, statements: list[ast.stmt]) -> bool:
        """Returns True once the file has handed over to Django: what follows serves the caller."""
        for statement in statements:
            try:
                if self._step(statement):
                    return True
            except OSError:
                raise  # Without its `.env`, the site might use another database.
            except Exception:
                continue  # The statement needs one that was left out, or its server, as `import uwsgi` does.
        return False

    def _step(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Import(aliases) | ast.ImportFrom(_, aliases):
                self._imports |= {(each.asname or each.name).partition(".")[0]: statement for each in aliases}
            case ast.FunctionDef(name):
                self._functions[name] = statement.body
            case ast.If(test, body, otherwise) if _only_prepares(test):
                return self.follow(body if self._execute(test) else otherwise)
            case ast.Try(body, _, otherwise):
                with contextlib.suppress(OSError):
                    return self.follow(body + otherwise)
            case ast.Assign([ast.Name()], ast.Name() | ast.Attribute(ast.Name())) if self._imports_in(
                statement
            ):
                pass  # This is such as `application = server.app`, and the module may be anything.
            case ast.Assign() | ast.AnnAssign() | ast.AugAssign() | ast.Expr() if _only_prepares(statement):
                self._execute(statement)
            case ast.Assign() | ast.AnnAssign() | ast.Expr() | ast.Return() | ast.Raise():
                calls = _calls_in(statement)
                return any(
                    _LAUNCH.fullmatch(call) or self.follow(self._functions.pop(call, [])) for call in calls
                )
        return False

    def _imports_in(self, node: ast.AST) -> set[str]:
        """The names in it whose imports have not been carried out yet."""
        return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} & self._imports.keys()

    def _execute(self, node: ast.stmt | ast.expr) -> object:
        body = [self._imports.pop(name) for name in self._imports_in(node)]
        file = self._names["__file__"]
        if isinstance(node, ast.stmt):
            body.append(node)
        exec(compile(ast.Module(body, []), file, "exec"), self._names)
        return isinstance(node, ast.expr) and eval(compile(ast.Expression(node), file, "eval"), self._names)


def _only_prepares(node: ast.AST) -> bool:
    return all(map(_PREPARATIONS.fullmatch, _calls_in(node)))


def _calls_in(node: ast.AST) -> list[str]:
    return [ast.unparse(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)]
