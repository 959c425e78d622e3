"""Detection of a point set file's format from its signature and name."""

import gzip
import re
import zlib
from pathlib import Path

_HEAD_SIZE = 4096
_GZIP_SIGNATURE = b"\x1f\x8b"
_BOM = b"\xef\xbb\xbf"
_SIGNATURES = {
    "PLY": rb"ply[ \t]*[\r\n]+(format|comment|obj_info)\s",
    "PCD": rb"# \.PCD|(#.*\n)*(VERSION [\d.]+\s+)?FIELDS .*\nSIZE ",
    "LAS/LAZ": rb"LASF(?s:.{20})\x01",
    "E57": rb"ASTM-E57",
    "glTF": rb'glTF[\x01\x02]\0|\s*\{(?s:.*)"(asset|accessors)"\s*:',
    "STL": rb"\s*solid\b.*\s+facet\s+normal",
    "OFF": rb"(#.*\n|\s)*(ST)?C?N?4?n?OFF\s+[\d#]",
    "VTK": rb"# vtk DataFile|(<\?xml.*\s*)?<VTKFile",
    "OBJ": rb"((#|(mtllib|usemtl|[ogs])[ \t]).*\n|\s)*(v([ \t]+[-+.\deE]+){3,7}\s+){3}",
}
_SUFFIXES = {
    ".ply": "PLY",
    ".obj": "OBJ",
    ".pcd": "PCD",
    ".las": "LAS",
    ".laz": "LAZ",
    ".e57": "E57",
    ".gltf": "glTF",
    ".glb": "glTF",
    ".stl": "STL",
    ".off": "OFF",
    ".vtk": "VTK",
    ".vtp": "VTK",
    ".vtu": "VTK",
    ".ptx": "PTX",
    ".dae": "COLLADA",
    ".fbx": "FBX",
    ".3mf": "3MF",
    ".dxf": "DXF",
    ".wrl": "VRML",
    ".drc": "Draco",
}


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def get_format_by_suffix(path: Path) -> str | None:
    """Return the name of the mesh or point cloud format that the suffix denotes, if any."""
    return _SUFFIXES.get(get_format_suffix(path))


def read_content(path: Path, size: int = -1) -> bytes:
    """Read up to `size` bytes, decompressed and without a UTF-8 byte order mark."""
    with path.open("rb") as stream:
        if not stream.peek().startswith(_GZIP_SIGNATURE):
            return stream.read(size).removeprefix(_BOM)
        try:
            return gzip.GzipFile(fileobj=stream).read(size).removeprefix(_BOM)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"Cannot decompress {path}: {error}.") from None


def detect_format(path: Path) -> str | None:
    """Return the name of the mesh or point cloud format, or None for a table."""
    if path.is_file():  # a pipe can be read only once
        head = read_content(path, _HEAD_SIZE)
        for format_name, signature in _SIGNATURES.items():
            if re.match(signature, head):
                return format_name
        # Binary STL: an 80-byte header, a triangle count, and 50 bytes per triangle.
        if b"\0" in head[:84] and path.stat().st_size == 84 + 50 * int.from_bytes(head[80:84], "little") > 84:
            return "STL"
    return get_format_by_suffix(path)
