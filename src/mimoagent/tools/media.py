"""Images, audio and video as chat content parts."""

import base64
import posixpath
from typing import Any

from mimoagent.errors import ToolError

IMAGE_SUFFIXES = {"png", "jpg", "jpeg", "gif", "webp"}
_AUDIO_SUFFIXES = {"wav", "mp3", "m4a", "flac", "ogg"}
_VIDEO_TYPES = {"mp4": "video/mp4", "webm": "video/webm", "mov": "video/quicktime"}
MEDIA_SUFFIXES = IMAGE_SUFFIXES | _AUDIO_SUFFIXES | _VIDEO_TYPES.keys()
_IMAGE_SIGNATURES = {
    # Where it has which first bytes, and what marks its end.
    "png": (0, b"\x89PNG", b"IEND"),
    "jpeg": (0, b"\xff\xd8\xff", b"\xff\xd9"),
    "gif": (0, b"GIF8", b"\0;"),
    "webp": (8, b"WEBP", b""),
}


def suffix_of(path: str) -> str:
    return posixpath.splitext(path)[1][1:].lower()


def image_part(path: str, data: bytes, detail: str | None = None) -> dict[str, Any]:
    """Goes by content, since an API refuses the whole conversation over one mislabelled image."""
    for kind, (offset, signature, ending) in _IMAGE_SIGNATURES.items():
        if data.startswith(signature, offset):
            if ending not in data:
                raise ToolError(f"{path} is an incomplete image.")
            image = {"url": _data_url(f"image/{kind}", data), **({"detail": detail} if detail else {})}
            return {"type": "image_url", "image_url": image}
    raise ToolError(f"{path} is not a PNG, JPEG, GIF or WebP image.")


def media_part(path: str, data: bytes) -> dict[str, Any]:
    suffix = suffix_of(path)
    if suffix in _AUDIO_SUFFIXES:
        return {
            "type": "input_audio",
            "input_audio": {"data": base64.b64encode(data).decode(), "format": suffix},
        }
    if suffix in _VIDEO_TYPES:
        return {"type": "video_url", "video_url": {"url": _data_url(_VIDEO_TYPES[suffix], data)}}
    return image_part(path, data)


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
