"""What can be learnt about an ADF project from its folder, without running its Makefile."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tilewright.errors import Refusal
from tilewright.hardware.aie.devices import DEVICES, VEK280, Device
from tilewright.sim.adf.instrument import VendorOptions, given_fold_limit

_SOURCES = (".cpp", ".cc", ".cxx")
_HEADERS = (".h", ".hpp", ".hh", ".inc")
_MOST_FILES = 20_000
_TOOL_OUTPUT = re.compile(r"\..*|Work(_\w+)?|_x|\w*simulator_output")
_INCLUDE_OPTION = re.compile(r"""(?:^|[\s-])include[ \t]*=[ \t]*["']?([^\s"']+)""")
_FIRST_GENERATION = re.compile(r"vck190|vck5000|xcvc1902", re.IGNORECASE)


@dataclass(frozen=True)
class ProjectFolder:
    path: Path
    includes: Sequence[Path] = ()

    @cached_property
    def files(self) -> tuple[Path, ...]:
        """Every file but the tools' output, those nearest the top first."""
        if not self.path.is_dir():
            raise Refusal("is not a folder", "Name the folder of an ADF project.", str(self.path))
        found: list[Path] = []
        for parent, folders, names in os.walk(self.path):
            folders[:] = [name for name in folders if not _TOOL_OUTPUT.fullmatch(name)]
            found += [path for name in names if (path := Path(parent, name)).is_file()]
            if len(found) > _MOST_FILES:
                raise Refusal(
                    f"has over {_MOST_FILES} files", "Name the project's own folder.", str(self.path)
                )
        return tuple(sorted(found, key=lambda file: (len(file.parts), file)))

    @cached_property
    def code_folders(self) -> tuple[Path, ...]:
        with_code = (file.parent for file in self.files if file.suffix in _SOURCES + _HEADERS)
        return tuple(dict.fromkeys([self.path, *self.named_folders, *with_code]))

    @cached_property
    def named_folders(self) -> tuple[Path, ...]:
        """What the top folder's build files give the vendor's compiler as `--include`, outside it too."""
        texts = (_build_text(file) for file in self._build_files if file.parent == self.path)
        named = (self.path / name for text in texts for name in _INCLUDE_OPTION.findall(text))
        return tuple(folder.resolve() for folder in named if os.path.isdir(folder))

    def include_flags(self) -> list[str]:
        """The given folders first. The project's own never hide a system header."""
        found = [flag for folder in self.code_folders for flag in (f"-iquote{folder}", f"-idirafter{folder}")]
        return [*(flag for folder in self.includes for flag in (f"-iquote{folder}", f"-I{folder}")), *found]

    def main_source(self) -> Path:
        """The file whose main() drives the graph. A board's host program has one too, but uses XRT."""
        found = [file for file in self.files if file.suffix in _SOURCES and _drives_a_graph(_text(file))]
        if not found:
            raise Refusal(
                "has no C++ file whose main() calls a graph's init()",
                "Name the folder of an ADF project, or its top file with --main.",
                str(self.path),
            )
        if len(found) > 1 and len(found[0].parts) == len(found[1].parts):
            names = ", ".join(str(file.relative_to(self.path)) for file in found[:6])
            raise Refusal(f"holds several graphs ({names})", "Choose one with --main.", str(self.path))
        return found[0]

    def locate(self, name: str, near: Path, what: str) -> Path | None:
        """The file that the graph calls `name`. Makefiles often point the tools at a subfolder."""
        for folder in (*self.includes, self.path, near, *self.named_folders):
            if (folder / name).is_file():
                return (folder / name).resolve()
        tail = Path(name).parts
        found = [file for file in self.files if tail and file.parts[-len(tail) :] == tail]
        if len(found) > 1:
            places = ", ".join(str(file.relative_to(self.path)) for file in found[:6])
            raise Refusal(f"the {what} {name!r} could be any of {places}", "Name its folder with -I.")
        return found[0].resolve() if found else None

    def device(self) -> Device:
        """The device that the build files name, or else the VEK280."""
        text = "\n".join(self._build_texts()).lower()
        for device in DEVICES.values():
            if device.name in text or device.part.lower().partition("-")[0] in text:
                return device
        if _FIRST_GENERATION.search(text):
            raise Refusal(
                "is built for first-generation AI Engines, which the simulator does not implement",
                "Pass --target to run it as AIE-ML all the same.",
                str(self.path),
            )
        return VEK280

    def setting(self, name: str, default: float) -> float:
        """A number given to the vendor's compiler, such as `stacksize`."""
        pattern = re.compile(
            rf"^.*\b{name}[ \t]*[= ][ \t]*(?:0[xX]([\da-fA-F]+)|(\d+(?:\.\d+)?))", re.MULTILINE
        )
        for text in self._build_texts():
            if found := pattern.search(text):
                return int(found[1], 16) if found[1] else float(found[2])
        return default

    def vendor_options(self) -> VendorOptions:
        without_outer = any(re.search(r"pnll=\W*off", text) for text in self._build_texts())
        limit = given_fold_limit("\n".join(self._build_texts()))
        return VendorOptions(self.setting("xlopt", 1) > 0, not without_outer, limit)

    @property
    def _build_files(self) -> list[Path]:
        return [file for file in self.files if file.name == "Makefile" or file.suffix in (".cfg", ".mk")]

    def _build_texts(self) -> Iterator[str]:
        return map(_build_text, self._build_files)


def _build_text(file: Path) -> str:
    """A Makefile or a configuration file, without its comments."""
    return re.sub("#.*", "", _text(file))


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError as error:
        raise Refusal(f"cannot be read: {error.strerror}", where=str(file)) from error


def _drives_a_graph(text: str) -> bool:
    has_main = re.search(r"\bint\s+main\s*\(", text) and re.search(r"(\.|->)\s*init\s*\(\s*\)", text)
    return bool(has_main) and not re.search(r"#\s*include\s*[<\"][^>\"]*xrt", text)
