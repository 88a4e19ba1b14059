"""Turn recorded media back into Pydantic AI content, and track the media that was not kept."""

import mimetypes
import re
from dataclasses import dataclass
from typing import Any

from pydantic_ai import messages as ai

from curation._internal.text import decode_base64
from curation.sets.shared_calls import has_placeholder

Json = dict[str, Any]

URL_CLASSES: dict[str, type[ai.ImageUrl | ai.AudioUrl | ai.VideoUrl | ai.DocumentUrl]] = {
    "image": ai.ImageUrl,
    "audio": ai.AudioUrl,
    "video": ai.VideoUrl,
    "document": ai.DocumentUrl,
}
URL_KINDS = tuple(f"{modality}-url" for modality in URL_CLASSES)
MEDIA_KEYS = frozenset(
    {"type", "kind", "mime_type", "media_type", "modality", "content", "data", "uri", "url", "file_id"}
    | {"identifier", "vendor_metadata", "force_download"}
)
MEDIA_TYPES_BY_SIGNATURE = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"%PDF": "application/pdf",
}

_URL = re.compile(r"(?:https?|s3|gs)://[^\s/?#]+\S*", re.IGNORECASE)
_DATA_URI = re.compile(r"data:([^;,]*)(?:;[^;,]*)*?;base64,")
_BASE64 = re.compile(r"[\w+/\r\n-]+={0,2}\s*", re.ASCII)
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,60}/[\w.+-]{1,100}", re.ASCII)


@dataclass
class MediaRestorer:
    """Restores the media of one trial. Media that was not kept becomes a note."""

    first_missing: str | None = None
    """The location and media type of the first item that was not kept."""

    def restore_part(self, part: Json, location: str) -> ai.UserContent:
        """Return the content of the recorded media `part`, or a note. `location` names its source in the error."""
        if media := _convert_media(part):
            return media
        media_type = _get_media_type(part) or "of unknown type"
        self.first_missing = self.first_missing or f"{location} ({media_type})"
        return f"[An attachment ({media_type}) was here, but it was not recorded.]"

    def restore_value(self, value: Any, location: str) -> Any:
        """Return a copy of the JSON `value`, with `restore_part` applied for `location` to media at any depth."""
        if isinstance(value, list):
            return [self.restore_value(item, location) for item in value]
        if not isinstance(value, dict):
            return value
        if _is_media(value):
            return self.restore_part(value, location)
        return {key: self.restore_value(item, location) for key, item in value.items()}


def _is_media(value: Json) -> bool:
    """A tool's own data can have a `type` of "file" or "binary" too, so all keys must fit the shape."""
    kind = value.get("type") or value.get("kind")
    if not value.keys() <= MEDIA_KEYS:
        return False
    if kind in URL_KINDS:
        return True
    is_described = bool(_get_media_type(value) or value.get("modality"))
    return is_described and (kind in ("blob", "binary", "uri", "media") or (kind == "file" and "file_id" in value))


def _get_media_type(part: Json) -> str | None:
    match = _MEDIA_TYPE.match(str(part.get("mime_type") or part.get("media_type")))
    return match[0] if match else None


def _convert_media(part: Json) -> ai.UserContent | None:
    media_type = _get_media_type(part)
    for source in (part.get("content"), part.get("data"), part.get("uri"), part.get("url")):
        if not isinstance(source, str):
            continue
        if data_uri := _DATA_URI.match(source):
            return _decode_media(source[data_uri.end() :], media_type or data_uri[1], part)
        if _URL.fullmatch(source) and not has_placeholder(source):
            return _build_url(source, media_type, part)
    return _decode_media(part.get("content") or part.get("data"), media_type, part)


def _decode_media(text: Any, media_type: str | None, part: Json) -> ai.BinaryContent | None:
    # The decoder skips invalid characters, so it would accept a reference or a scrubbing notice.
    if not isinstance(text, str) or not _BASE64.fullmatch(text):
        return None
    try:
        data = decode_base64(text)
    except ValueError:
        return None
    detected_types = (name for signature, name in MEDIA_TYPES_BY_SIGNATURE.items() if data.startswith(signature))
    content = ai.BinaryContent(
        data,
        media_type=media_type or next(detected_types, "application/octet-stream"),
        identifier=part["identifier"] if isinstance(part.get("identifier"), str) else None,
    )
    return ai.BinaryContent.narrow_type(content) if data else None


def _build_url(url: str, media_type: str | None, part: Json) -> ai.UserContent:
    media_type = media_type or mimetypes.guess_file_type(url.partition("?")[0])[0]
    modalities = (
        str(part.get("type") or part.get("kind")).removesuffix("-url"),
        str(part.get("modality")),
        (media_type or "image").partition("/")[0],  # providers accept only images without a media type
    )
    url_class = next((URL_CLASSES[modality] for modality in modalities if modality in URL_CLASSES), ai.DocumentUrl)
    return url_class(url, media_type=media_type)
