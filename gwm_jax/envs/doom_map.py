"""A square room as a Doom map, in the UDMF text format."""

import itertools
import struct
from collections.abc import Sequence


def room_wad(size: int, walls: Sequence[str], floor: str, ceiling: str) -> bytes:
    """A PWAD whose MAP01 is one room, with `walls` (a multiple of four) clockwise from (0, 0)."""
    corners = [(0, 0), (0, size), (size, size), (size, 0), (0, 0)]
    panels = len(walls) // 4
    vertices = [
        (x + (next_x - x) * panel / panels, y + (next_y - y) * panel / panels)
        for (x, y), (next_x, next_y) in itertools.pairwise(corners)
        for panel in range(panels)
    ]
    text = ['namespace = "zdoom";']
    text += [_block("vertex", x=x, y=y) for x, y in vertices]
    for side, texture in enumerate(walls):
        end = (side + 1) % len(walls)
        text.append(_block("linedef", v1=side, v2=end, sidefront=side, blocking="true"))
        text.append(_block("sidedef", sector=0, texturemiddle=f'"{texture}"'))
    flats = {"texturefloor": f'"{floor}"', "textureceiling": f'"{ceiling}"'}
    text.append(_block("sector", heightfloor=0, heightceiling=128, lightlevel=208, **flats))
    text.append(_block("thing", x=size / 2, y=size / 2, type=1, single="true"))
    return _wad({"MAP01": b"", "TEXTMAP": "\n".join(text).encode(), "ENDMAP": b""})


def _block(kind: str, **fields: object) -> str:
    return f"{kind} {{ {' '.join(f'{name} = {value};' for name, value in fields.items())} }}"


def _wad(lumps: dict[str, bytes]) -> bytes:
    header_size = 12
    body, directory = b"", b""
    for name, content in lumps.items():
        directory += struct.pack("<ii8s", header_size + len(body), len(content), name.encode())
        body += content
    return struct.pack("<4sii", b"PWAD", len(lumps), header_size + len(body)) + body + directory
