"""Decode image files of any size and mode, in parallel, into one uint8 array."""

import io
import os
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from oko_jax import arrays, limits
from oko_jax.data.examples import PixelRange
from oko_jax.data.pixels import full_scale, to_uint8
from oko_jax.errors import InputError
from oko_jax.threads import in_threads

ImageFile = str | bytes  # a path, or an encoded image
Shape = tuple[int, ...]

DEFAULT_IMAGE_SIZE = 128
# Not every format that Pillow knows: it would hand PostScript to Ghostscript to run.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_FILES_PER_TASK = 256
# Threads that decode smaller files only wait for each other's turn at the interpreter.
_BYTES_FOR_THREADS = 8_000
_FILES_FOR_PROCESSES = 10_000  # from about here they repay their start
_IDLE_SECONDS = 5


def decode_training_images(
    files: Sequence[ImageFile], image_size: int | None
) -> tuple[np.ndarray, PixelRange | None]:
    """Images [N, H, W, 1 or 3] and the range of any that have more than 8 bits.

    Images of one size, no larger than `image_size`, keep it. Others are stretched to a square,
    which is no larger than the largest of them.
    """
    side = image_size or DEFAULT_IMAGE_SIZE
    images = _decode_all(files, (side, side), keep_small=True)
    sizes = {image.shape[:2] for image in images}
    if len(sizes) > 1:
        sizes = {(max(map(max, sizes)),) * 2}
    shape = (*sizes.pop(), 3 if any(image.ndim == 3 for image in images) else 1)
    pixel_range = _deep_range([image for image in images if image.dtype != np.uint8])
    return _stack(images, shape, pixel_range), pixel_range


def decode_images(
    files: Sequence[ImageFile], shape: Shape, pixel_range: PixelRange | None
) -> np.ndarray:
    """Images [N, *shape], prepared as the training images were."""
    if shape[2] not in (1, 3):
        raise InputError(f"the model takes arrays with {shape[2]} channels, not image files")
    return _stack(_decode_all(files, shape[:2], keep_small=False), shape, pixel_range)


def resize_images(images: np.ndarray, shape: Shape, origin: str) -> np.ndarray:
    """uint8 [N, H, W, channels] -> [N, *shape]."""
    if images.shape[1:] == shape:
        return images
    if not {images.shape[3], shape[2]} <= {1, 3}:
        raise InputError(f"{origin}: cannot turn images of shape {images.shape[1:]} into {shape}")
    return _stack(deque(images[..., 0] if images.shape[3] == 1 else images), shape, None)


def _check_memory(count: int, bytes_each: float) -> None:
    advice = "choose a smaller image size or use fewer images"
    limits.check_loading(f"{count:,} images", count * bytes_each, advice)


def _decode_all(files: Sequence[ImageFile], size: Shape, keep_small: bool) -> deque[np.ndarray]:
    decode = partial(_decode_many, size=size, keep_small=keep_small, total=len(files))
    step = min(_FILES_PER_TASK, 1 + len(files) // (4 * (os.cpu_count() or 1)))
    tasks = [files[some] for some in arrays.row_blocks(len(files), 1, step)]
    if len(files) >= _FILES_FOR_PROCESSES:
        from joblib import Parallel, delayed

        # A caller that is itself a worker of `multiprocessing` cannot exit until these have.
        processes = Parallel(n_jobs=-1, prefer="processes", idle_worker_timeout=_IDLE_SECONDS)
        batches = processes(map(delayed(decode), tasks))
    elif sum(_bytes_in(task[0]) for task in tasks) >= _BYTES_FOR_THREADS * len(tasks):
        batches = in_threads(decode, tasks)
    else:
        batches = map(decode, tasks)
    return deque(chain.from_iterable(batches))


def _bytes_in(file: ImageFile) -> int:
    with suppress(OSError):  # decoding will name the cause
        return Path(file).stat().st_size if isinstance(file, str) else len(file)
    return 0


def _decode_many(
    files: Iterable[ImageFile], size: Shape, keep_small: bool, total: int
) -> list[np.ndarray]:
    """Some of `total` files. It stops as soon as they show that all would not fit in memory."""
    images = []
    for file in files:
        try:
            images.append(_decode(file, size, keep_small))
        except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            name = file if isinstance(file, str) else "a record"
            known = not isinstance(error, Image.UnidentifiedImageError)
            cause = error if known else "it is damaged, or needs converting to JPEG or PNG"
            raise InputError(f"{name} is not a readable image: {cause}") from None
    _check_memory(total, sum(image.nbytes for image in images) / len(images))
    return images


def _decode(file: ImageFile, size: Shape, keep_small: bool) -> np.ndarray:
    """[H, W] or [H, W, 3]: uint8, or for deeper grey images uint16 or float32."""
    # Given a path, Pillow maps the file into memory, which garbles rotated TIFFs.
    if isinstance(file, str):
        with io.FileIO(file) as stream:
            file = stream.readall()
    with Image.open(io.BytesIO(file), formats=_FORMATS) as image:
        small = keep_small and max(image.size) <= max(size)
        if not small:
            # JPEG can skip most of its work by decoding at 1/2, 1/4 or 1/8 of the size.
            image.draft(None, (max(size), max(size)))
        image.load()
        if image.format == "TIFF" or image.info.keys() & {"exif", "xmp"}:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode[0] not in "FI":
            plain = _grey_or_rgb(image)
            return np.asarray(plain if small else _stretch(plain, size))
        pixels = _deep_pixels(image)
    return pixels if small else _resize(pixels, size)


def _deep_pixels(image: Image.Image) -> np.ndarray:
    pixels = np.asarray(image)
    if image.mode == "F":
        if not np.isfinite(pixels).all():
            raise ValueError("it has NaN or infinite pixels")
        return pixels
    fits = pixels.min() >= 0 and pixels.max() < 1 << 16
    return pixels.astype(np.uint16 if fits else np.float32)


def _grey_or_rgb(image: Image.Image) -> Image.Image:
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = image.convert("RGBA")
        # A white drawing would vanish on the usual white background.
        visible = np.asarray(image)[np.asarray(image.getchannel("A")) > 0]
        background = "black" if (visible == 255)[:, :3].all() else "white"
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image)
    return image if image.mode == mode else image.convert(mode)


def _stretch(image: Image.Image, size: Shape) -> Image.Image:
    return image.resize((size[1], size[0]), Image.Resampling.BILINEAR)


def _resize(pixels: np.ndarray, size: Shape) -> np.ndarray:
    if pixels.shape[:2] == size:
        return pixels
    deep = pixels.dtype != np.uint8
    image = Image.fromarray(pixels.astype(np.float32) if deep else pixels)
    return np.asarray(_stretch(image, size), pixels.dtype)


def _deep_range(images: Sequence[np.ndarray]) -> PixelRange | None:
    """One range for all deep images: a 12-bit scan in a 16-bit file would otherwise be black."""
    if not images:
        return None
    low, high = min(image.min() for image in images), max(image.max() for image in images)
    if all(image.dtype == np.uint16 for image in images) and high - low >= 1 << 15:
        return None
    return ((float(low), float(high)),)


def _stack(images: deque[np.ndarray], shape: Shape, pixel_range: PixelRange | None) -> np.ndarray:
    """Empties `images` as it goes, so that they are not in memory twice."""
    _check_memory(len(images), np.prod(shape, dtype=float))
    stack = np.empty((len(images), *shape), np.uint8)
    for slot in stack:
        image = _resize(images.popleft(), shape[:2])
        if image.dtype != np.uint8:
            full = 65535 if image.dtype == np.uint16 else full_scale(image.max())
            scale = np.array(pixel_range or (0, full))
            image = to_uint8(image, ((scale.min(), scale.max()),))
        if image.ndim == 3 and shape[2] == 1:
            image = np.asarray(Image.fromarray(image).convert("L"))
        slot[...] = image if image.ndim == 3 else image[..., None]
    return stack
