"""Keeping the records of several projects apart in one history.

A record's JSON ends with the member `project`, its label. The key of a schedule's identity holds the record
of the project that used it last. Any other's is set aside, under that key and a digest of its path.
"""

import json
from collections.abc import Mapping
from functools import lru_cache

from warlockd.schedule.entry import history_key
from warlockd.schedule.project import Project

_MEMBER = ',"project":'


def labelled(text: str, project: Project | None) -> str:
    """A record's JSON with this label, in place of any that it has."""
    head, found, _ = text.rpartition(_MEMBER)
    return (head if found else text[:-1]) + _ending(project)


def label_of(text: str) -> Project | None:
    _, found, label = text.rpartition(_MEMBER)
    return _parse(label[:-1]) if found else None


def key_aside(key: str, project: Project) -> str:
    return f"{key}@{history_key(project.path)[:16]}"


def key_for(key: str, project: Project, labels: Mapping[str, Project]) -> str:
    """Where a project's record for an identity is, if it has one."""
    aside, holder = key_aside(key, project), labels.get(key)
    is_own = holder and holder.path == project.path
    return key if is_own or (aside not in labels and project.may_adopt(holder)) else aside


@lru_cache(256)
def _ending(project: Project | None) -> str:
    return f"{_MEMBER}{json.dumps(project)}}}" if project else "}"


@lru_cache(256)
def _parse(label: str) -> Project:
    return Project(*json.loads(label))
