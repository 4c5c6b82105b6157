"""Includes point down the table of layers in docs/architecture.md, and front ends see few."""

import re
from collections.abc import Iterator
from pathlib import Path

from workbench import ROOT

SECTION = (ROOT / "docs/architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
TABLE = re.findall(r"^\| `([\w/]+)/` \|", SECTION, re.MULTILINE)
LAYERS = [*TABLE, "include"]

# The private headers that the tools interface hands on, so that what they define exists once.
SHARED_WITH_FRONT_ENDS = {
    "broadcast.hpp": {"core/epilogue.hpp"},
    "calls.hpp": {"api/calls.hpp", "core/call_kind.hpp", "core/views.hpp"},
    "instructions.hpp": {"mma/rewrite.hpp"},
    "metal.hpp": {"gpu/drivers/metal/metal.hpp", "gpu/drivers/metal/objc.hpp"},
    "native.hpp": {"runtime/shared_library.hpp"},
    "support.hpp": {
        *("core/arithmetic.hpp", "core/join.hpp", "core/text.hpp"),
        *("runtime/environment.hpp", "runtime/files.hpp"),
        *("runtime/borrowed_threads.hpp", "runtime/thread_pool.hpp"),
    },
    "types.hpp": {"core/elements.hpp", "core/type_rules.hpp"},
}


def sources(folder: str) -> Iterator[Path]:
    return (x for x in (ROOT / folder).rglob("*") if x.suffix in (".cpp", ".hpp", ".h", ".cu"))


def includes(path: Path) -> list[str]:
    return re.findall(r'^#include ["<]([\w.]+/[^">]*)', path.read_text(), re.MULTILINE)


def private_includes(path: Path) -> set[str]:
    private = (name for name in includes(path) if (ROOT / "src" / name).exists())
    return {name for name in private if not name.startswith("tools/")}


def test_the_table_has_every_folder() -> None:
    folders = {f"src/{path.name}" for path in (ROOT / "src").iterdir() if path.is_dir()}
    assert set(TABLE) == folders | {"cli", "python"}


def test_includes_point_down() -> None:
    upward = []
    for place, layer in enumerate(LAYERS):
        above = {name.removeprefix("src/") for name in LAYERS[:place]} | {".."}
        for path in sources(layer):
            upward += [(path, name) for name in includes(path) if name.split("/")[0] in above]
    assert upward == []


def test_front_ends_include_only_the_public_headers_and_the_tools_interface() -> None:
    trespassers = {x.name for x in (*sources("cli"), *sources("python")) if private_includes(x)}
    assert trespassers == set()


def test_the_tools_interface_hides_the_rest() -> None:
    headers = (ROOT / "src/tools").glob("*.hpp")
    shown = {path.name: private_includes(path) for path in headers if private_includes(path)}
    assert shown == SHARED_WITH_FRONT_ENDS
