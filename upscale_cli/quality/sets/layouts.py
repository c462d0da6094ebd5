"""Find a data set's originals in a folder, and the inputs that go with them. Only names are read."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from upscale_cli.errors import SrupError
from upscale_cli.images.formats import PICTURE_SUFFIXES

# Folders: HR, gt, GTmod12, DIV2K_valid_HR, ValidationGT; LR, LR_bicubic, LRbicx4, lr_x4, test_LR.
_TRUTH_FOLDER = re.compile(r"(.*[_-]|valid(ation)?|test)?(hr|gt)(mod\d+)?", re.IGNORECASE)
_INPUT_FOLDER = re.compile(r"(.*[_-]|valid(ation)?|test)?l[rq]([_-].*|bic.*|x\d+)?", re.IGNORECASE)
_SCALE = re.compile(r"(?:^|x)(\d)$", re.IGNORECASE)
# Files: 0801x4, im_1_gt, Canon_001_HR, Canon_001_LR4, img_001_SRF_2_LR, and DRealSR's Canon_10_x4 and _x1.
_TRUTH_FILE = re.compile(r".*_(hr|gt)", re.IGNORECASE)
_INPUT_FILE = re.compile(r".*_lr(\d?)", re.IGNORECASE)
_TAGS = re.compile(r"([_-]?x\d|_(hr|gt|lr\d?|lrbi))+$", re.IGNORECASE)


@dataclass(frozen=True)
class Pair:
    truth: Path
    small: Path | None = None  # None: made from the truth


def find_pairs(
    folder: Path, scale: int, inputs: Path | None = None, *, unmatched: list[str] | None = None
) -> list[Pair]:
    """`inputs` names the folder of inputs, where it is not to be looked for.

    An original without exactly one input is an error, and a spare input is passed over. With `unmatched`,
    each of both gets a message there instead, and is left out.
    """
    if not _pictures(folder) and not _subfolders(folder, _TRUTH_FOLDER):
        folder = _for_scale(folder, scale) or folder  # RealSR's Test/4, DRealSR's Test_x4
    originals = _subfolders(folder, _TRUTH_FOLDER)
    if len(originals) > 1:
        raise SrupError(f"{folder} holds both {originals[0].name} and {originals[1].name}: name one of them")
    truths, smalls = (_pictures(originals[0]), None) if originals else _side_by_side(folder, scale)
    if not truths:
        folder = originals[0] if originals else folder
        if inner := next((path for path in _visible(folder) if path.is_dir()), None):
            raise SrupError(
                f"{folder} holds no pictures itself, and subfolders are not read: name each, as {inner}"
            )
        raise SrupError(f"{folder} holds no pictures")
    if inputs:
        smalls = _pictures(_for_scale(inputs, scale) or inputs)
    elif originals:
        smalls = _inputs_beside(folder, scale)
    return [Pair(truth) for truth in truths] if smalls is None else _match(truths, smalls, scale, unmatched)


def set_name(folder: Path) -> str:
    folder = folder.resolve()
    return folder.parent.name if folder.name.lower() in ("hr", "gt") else folder.name


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _pictures(folder: Path) -> list[Path]:
    return [
        path for path in _visible(folder) if path.suffix.lower() in PICTURE_SUFFIXES and not path.is_dir()
    ]


def _subfolders(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    return [path for path in _visible(folder) if pattern.fullmatch(path.name) and path.is_dir()]


def _scale_of(folder: Path) -> int | None:
    match = _SCALE.search(folder.name)
    return int(match[1]) if match else None


def _for_scale(folder: Path, scale: int) -> Path | None:
    return next((path for path in _visible(folder) if _scale_of(path) == scale and path.is_dir()), None)


def _side_by_side(folder: Path, scale: int) -> tuple[list[Path], list[Path] | None]:
    """Originals and inputs in one folder, if every name says which it is."""
    pictures = _pictures(folder)
    truths = [path for path in pictures if _TRUTH_FILE.fullmatch(path.stem)]
    marks = {path: match[1] for path in pictures if (match := _INPUT_FILE.fullmatch(path.stem))}
    if not truths or not marks or len(truths) + len(marks) < len(pictures):
        return pictures, None
    if all("_SRF_" in path.stem for path in marks):  # SelfExSR's: bicubic, and for one scale only
        return truths, None
    return truths, [path for path, mark in marks.items() if mark in ("", str(scale))]


def _inputs_beside(folder: Path, scale: int) -> list[Path] | None:
    """None where srup can make them itself: there are none, or only bicubic ones of other scales."""
    folders = _subfolders(folder, _INPUT_FOLDER)
    folders = [path for path in folders if "bic" in path.name.lower()] or folders
    fitting = [_for_scale(path, scale) or path for path in folders if _scale_of(path) in (None, scale)]
    fitting = [path for path in fitting if _pictures(path)]
    if len(fitting) > 1:
        raise SrupError(f"both {fitting[0]} and {fitting[1]} could be the inputs: choose with --inputs")
    if fitting:
        return _pictures(fitting[0])
    if folders and "bic" not in folders[0].name.lower():
        raise SrupError(f"{folder} has no inputs for scale {scale}")
    return None


def _match(truths: list[Path], smalls: list[Path], scale: int, unmatched: list[str] | None) -> list[Pair]:
    """By the same name, or else by the same name without its scale and HR or LR tags."""
    exact, untagged = defaultdict(list), defaultdict(list)
    for path in smalls:
        exact[path.stem].append(path)
        untagged[_TAGS.sub("", path.stem)].append(path)
    pairs, problems, claimed = [], [], set()
    for truth in truths:
        found = exact[truth.stem] or exact[f"{truth.stem}x{scale}"] or untagged[_TAGS.sub("", truth.stem)]
        claimed.update(found)
        if len(found) == 1:
            pairs.append(Pair(truth, found[0]))
        else:
            problems.append(f"{truth} has {len(found) or 'no'} matching inputs for scale {scale}")
    if unmatched is not None:
        unmatched += problems + [f"{path} has no matching original" for path in smalls if path not in claimed]
    elif problems:
        raise SrupError(problems[0])
    return pairs
