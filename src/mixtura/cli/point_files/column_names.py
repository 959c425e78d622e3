"""Identification of coordinate, normal and color columns by name."""

import re
from collections.abc import Iterable, Sequence

AXES = ["x", "y", "z"]
NORMALS = ["nx", "ny", "nz"]
COLORS = ["red", "green", "blue"]
_NORMAL_AFFIX = r"(?:vertex|face|point|surface|scalar)?(?:n|vn|nrm|norm|normals?)"
_COLOR_SPELLINGS = COLORS, ["r", "g", "b"], ["diffusered", "diffusegreen", "diffuseblue"], ["rf", "gf", "bf"]


def normalize_name(name: str) -> str:
    """Remove letter case, punctuation and a unit in brackets: `//X [m]` gives `x`."""
    name = re.sub(r"(?<=.)[(\[]\D*[)\]]\s*$", "", name.casefold())
    return re.sub(r"[\W_]", "", name) or name


def find_axis_columns(names: Iterable[str], file_name: str) -> list[str]:
    """Return the columns named x, y and (if present) z, or an empty list if x or y is absent."""
    # A trailing mark, as in x' or x_, denotes another variable.
    names = [name for name in names if re.fullmatch(r"(?i)\W*[xyz]\s*([(\[].*)?", name)]
    candidates = [[name for name in names if re.findall(r"\w", name)[0].lower() == axis] for axis in AXES]
    if not (candidates[0] and candidates[1]):
        return []
    for axis, matches in zip(AXES, candidates, strict=True):
        if len(matches) > 1:
            raise ValueError(f"The {axis} coordinate of {file_name} is ambiguous: it matches {matches}.")
    return [matches[0] for matches in candidates if matches]


def find_normal_columns(names: Iterable[str], coordinate_columns: Sequence[str]) -> list[list[str]]:
    """Return each complete set of normal components, in the order of `coordinate_columns`."""
    keys = [normalize_name(name) for name in coordinate_columns]
    suffix_sets = [keys]
    if set(keys) <= set(AXES):
        suffix_sets.append([str(AXES.index(key)) for key in keys])
    elif len(keys) <= len(AXES):
        suffix_sets += [AXES[: len(keys)], [str(index) for index in range(len(keys))]]
    names = [name for name in names if name not in coordinate_columns]
    normal_sets = []
    for suffixes in suffix_sets:
        # n0, n1 and n2 are more likely counts than normals; ParaView writes Normals:0.
        affix = "normals?" if suffixes[0].isdigit() else _NORMAL_AFFIX
        components: dict[str, dict[str, str]] = {}
        for name in names:
            for suffix in suffixes:
                pattern = rf"({affix}){re.escape(suffix)}|{re.escape(suffix)}({affix})"
                if match := re.fullmatch(pattern, normalize_name(name)):
                    components.setdefault(match[1] or match[2], {})[suffix] = name
        normal_sets += [
            [columns[suffix] for suffix in suffixes]
            for columns in components.values()
            if len(columns) == len(suffixes)
        ]
    return normal_sets


def find_color_columns(names: Iterable[str]) -> list[str]:
    """Return the red, green and blue columns, or an empty list."""
    by_key = {normalize_name(name): name for name in names}
    for keys in _COLOR_SPELLINGS:
        if all(key in by_key for key in keys):
            return [by_key[key] for key in keys]
    return []


def match_columns(source: Sequence[str], target: Sequence[str], description: str) -> list[int] | None:
    """Return the index in `target` of each name in `source`, or None if they pair by position.

    Raises ValueError if the names contradict their positions but do not determine another order.
    `description` names the columns in that error.
    """
    if all(re.fullmatch(r"column_\d+", name) for name in source) or all(
        re.fullmatch(r"column_\d+", name) for name in target
    ):
        return list(range(len(target)))  # generated names: one file has no header
    for get_key in str, str.casefold, normalize_name:
        source_keys = [get_key(name) for name in source]
        target_keys = [get_key(name) for name in target]
        if len(set(source_keys)) == len(source) and sorted(source_keys) == sorted(target_keys):
            return [target_keys.index(key) for key in source_keys]
    shared_keys = set(source_keys) & set(target_keys)
    if len(source) == len(target) and all(
        source_keys.count(key) == target_keys.count(key) == 1
        and source_keys.index(key) == target_keys.index(key)
        for key in shared_keys
    ):
        return None
    raise ValueError(
        f"Cannot match the {description} by name: the source has {list(source)} and the target has "
        f"{list(target)}. Use the same column names in both files."
    )
