"""Fails if modules of one crate import each other in a circle.

Files are checked, and so are folders: if a file in `a/` imports from `b/`, nothing in `b/` imports from `a/`.
A name counts for the module that its path names, so importing through a parent's re-export is importing the parent.

    python3 .ci/imports.py facade/*/src adapters/*/src
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

COMMENT_OR_STRING = re.compile(r'//[^\n]*|r(#+)".*?"\1|\'\\?"\'|"(?:\\.|[^"\\])*"', re.DOTALL)
UNIT_TESTS = re.compile(r"#\[cfg\(test\)\]\s*mod \w+ \{.*", re.DOTALL)
VISIBILITY = re.compile(r"pub\(in [^)]+\)")
USE = re.compile(r"\buse ([^;]+);")
PATH = re.compile(r"(?<![\w:$])\w+(?:::\w+)+")


def modules_of(source: Path) -> dict[Module, Path]:
    modules = {}
    for file in source.rglob("*.rs"):
        parts = file.relative_to(source).with_suffix("").parts
        modules[parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts] = file
    return modules


def paths_of_use(tree: str) -> Iterator[list[str]]:
    """Each path of a tree such as `a::{b, c::{d, e}}`."""
    prefixes: list[list[str]] = [[]]
    path: list[str] = []
    for token in re.findall(r"\w+|[{},]", re.sub(r"\bas \w+", "", tree) + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
            path = []
        elif token in ",}":
            if path:
                yield prefixes[-1] + path
            path = []
            if token == "}":
                prefixes.pop()
        else:
            path.append(token)


def imports_of(module: Module, modules: dict[Module, Path]) -> Iterator[Module]:
    code = modules[module].read_text(encoding="utf-8")
    for ignored in (COMMENT_OR_STRING, UNIT_TESTS, VISIBILITY):
        code = ignored.sub("", code)
    paths = [path for tree in USE.findall(code) for path in paths_of_use(tree)]
    paths += [path.split("::") for path in PATH.findall(USE.sub("", code))]
    for path in paths:
        if path[0] not in ("crate", "super", "self") and (*module, path[0]) not in modules:
            continue
        target = module
        for name in path:
            if name == "crate":
                target = ()
            elif name == "super":
                target = target[:-1]
            elif (*target, name) in modules:
                target = (*target, name)
            elif name != "self":
                break
        if target != module:
            yield target


def circle_in(source: Path) -> list[str]:
    modules = modules_of(source)
    graph: dict[str, set[str]] = defaultdict(set)
    for module in modules:
        for target in imports_of(module, modules):
            # The import joins the two files or folders at which the paths part.
            shared = 0
            while module[shared : shared + 1] == target[shared : shared + 1]:
                shared += 1
            ends = ["::".join(("crate", *end[: shared + 1])) for end in (module, target)]
            if len(module) == shared:
                ends[0] += " (its own file)"
            if len(target) == shared:
                ends[1] += " (its own file)"
            graph[ends[1]].add(ends[0])
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        circle: list[str] = error.args[1]
        return circle
    return []


def main() -> int:
    status = 0
    for source in sys.argv[1:]:
        if circle := circle_in(Path(source)):
            print(f"{source}: these import each other: {' -> '.join(circle)}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
