"""The reader of a folder of images, with a folder in it for each class. They are decoded when needed."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from byzwire.common.data.labels import labels_from
from byzwire.common.data.section import DataSection
from byzwire.common.data.source import Source, files_in
from byzwire.common.errors import InputError

_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
    ".avif",
)
_PARTS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_FAULTS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def read(path: str, section: DataSection, *, labelled: bool = True) -> Source:
    """Unless it must be `labelled`, `path` may also be one image, or a folder with no classes."""
    root = Path(path)
    if not root.is_dir() and (labelled or not root.is_file()):
        raise InputError(f"{path}: not a folder; give one that has a folder of images for each class")
    files = [file for file in files_in(root) if file.suffix.lower() in _SUFFIXES] if root.is_dir() else [root]
    if not files:
        raise InputError(f"{path}: the folder has no file that ends in {', '.join(_SUFFIXES)}")
    places = [file.relative_to(root).parts for file in files]
    loose = next((file for file, parts in zip(files, places, strict=True) if len(parts) < 2), None)
    if labelled and loose:
        raise InputError(f"{loose}: move it into the folder of its class, or out of {path}")
    if labelled and {parts[0].lower() for parts in places} <= _PARTS:
        raise InputError(f"{path} holds the parts of a data set, not its classes; name {root / places[0][0]}")
    for file in files:
        _check(file)
    labels = None if loose else labels_from([parts[0] for parts in places], section.labels)
    return Source(path, np.array(list(map(str, files)), object), labels, items="images")


def _check(file: Path) -> None:
    """It reads only the header."""
    try:
        with Image.open(file) as image:
            mode = image.mode
    except _FAULTS as error:
        raise InputError(f"{file}: not an image that can be read: {error}") from None
    if mode.startswith(("I", "F")):
        raise InputError(
            f"{file}: its pixels have more than 8 bits, which the model would clip; scale them to 8"
        )


def picture(image: object) -> Image.Image:
    """Upright and in colour, from a file's path, an array of bytes or a PIL image."""
    try:
        if isinstance(image, str | Path):
            with Image.open(image) as opened:
                return picture(opened)
        whole = image if isinstance(image, Image.Image) else Image.fromarray(np.asarray(image))
        return ImageOps.exif_transpose(whole).convert("RGB")
    except (*_FAULTS, TypeError) as error:
        name = getattr(image, "filename", None) or (image if isinstance(image, str | Path) else "an array")
        raise InputError(f"{name}: not an image that can be read: {error}") from None
