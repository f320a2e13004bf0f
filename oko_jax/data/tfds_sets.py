"""Image classification sets from TensorFlow Datasets, prepared once and then read offline."""

import re
import sys
import urllib.error
import urllib.request
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from oko_jax.data.parts import Part, Parts
from oko_jax.errors import InputError

NAME = re.compile(r"[a-z][a-z0-9_]*(/[\w=-]+(\.\d+)?)?(:[\d.*]+)?")
_INSTALL = "install the tfds extra: in the checkout, run pip install '.[tfds]'"
_PROBE_SECONDS = 4
_RECORDS_PER_READ = 4096


def read_tfds(name: str) -> Parts:
    """A labelled test split is the test part; failing that, the validation split."""
    if find_spec("tensorflow_datasets") is None:
        raise InputError(f"{name} is not a file or folder. If it names a TFDS set, {_INSTALL}")
    builder = _builder(name)
    image_key, label_key = _find_keys(builder, name)
    if not builder.is_prepared():
        _prepare(builder, name)

    def read(split: str) -> Part | None:
        if split not in builder.info.splits:
            return None
        images, labels = _read_split(builder, split, image_key, label_key)
        if min(labels) < 0:  # the labels are withheld
            return None
        names = tuple(builder.info.features[label_key].names)
        numbered = names == tuple(map(str, range(len(names))))
        values = np.array(labels) if numbered else np.array(names)[labels]
        return Part(f"{name} ({split})", images, values, class_names=names)

    train, test = read("train"), read("test") or read("validation")
    if not train and not test:
        raise InputError(f"the TFDS set {name} has no labelled train, test or validation split")
    return train, test


def _read_split(
    builder: Any, split: str, image_key: str, label_key: str
) -> tuple[list[bytes], list[int]]:
    """The images stay encoded, for a decoder that is parallel and resizes as it goes."""
    from tensorflow_datasets.core.decode import DeserializeMethod
    from tensorflow_datasets.proto import tf_example_pb2

    source = builder.as_data_source(split, deserialize_method=DeserializeMethod.RAW_BYTES)
    images, labels = [], []
    for start in range(0, len(source), _RECORDS_PER_READ):
        for record in source.__getitems__(range(len(source))[start : start + _RECORDS_PER_READ]):
            fields = tf_example_pb2.Example.FromString(record).features.feature
            images.append(fields[image_key].bytes_list.value[0])
            labels.append(fields[label_key].int64_list.value[0])
    return images, labels


def _builder(name: str) -> Any:
    import tensorflow_datasets as tfds

    # Looking for ready-made copies on Google Cloud Storage retries for minutes when offline.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    try:
        builder = tfds.builder(name)
        if not builder.is_prepared():
            return tfds.builder(name, file_format="array_record")
        if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
            return builder
        # The user's own copy, in another format, is left as it is.
        beside = Path(builder.data_dir_root) / "array_record"
        return tfds.builder(name, file_format="array_record", data_dir=beside)
    except tfds.core.registered.DatasetNotFoundError as error:
        close = re.search(r"Did you mean: \S+ -> (\S+)", str(error))
        hint = f"; did you mean {close[1]}?" if close else ""
        raise InputError(f"{name} is not a file, a folder or a TFDS data set{hint}") from None
    except (ValueError, AssertionError) as error:
        raise InputError(f"{name} is not a file or folder, and TFDS says: {error}") from None


def _find_keys(builder: Any, name: str) -> tuple[str, str]:
    from tensorflow_datasets.core import features

    found = builder.info.features
    if isinstance(found, features.FeaturesDict):
        images = [key for key in found if isinstance(found[key], features.Image)]
        labels = [key for key in found if isinstance(found[key], features.ClassLabel)]
        for keys in (builder.info.supervised_keys, ("image", "label")):
            if keys and len(keys) == 2 and keys[0] in images and keys[1] in labels:
                return keys
    raise InputError(f"{name} is not a file or folder, nor a TFDS set of images with classes")


def _prepare(builder: Any, name: str) -> None:
    import tensorflow_datasets as tfds

    if find_spec("tensorflow") is None:
        raise InputError(f"preparing {name} needs TensorFlow, once; {_INSTALL}")
    advice = (
        f"Go online, copy a prepared set into {builder.data_dir_root} (or set TFDS_DATA_DIR), "
        "or give the path of local data"
    )
    url = getattr(builder, "URL", None) or next(iter(builder.url_infos or ()), None)
    if url and (failure := _unreachable(url)):
        raise InputError(f"cannot download {name} from {url}: {failure}. {advice}")
    try:
        with redirect_stdout(sys.stderr):
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
    except Exception as error:  # each set's own code downloads and parses, and may raise anything
        raise InputError(f"TFDS could not prepare {name}: {error}. {advice}") from error


def _unreachable(url: str) -> object | None:
    """Ask once, briefly: TFDS itself retries for minutes. Any answer shows that we are online."""
    request = urllib.request.Request(url, method="HEAD")
    try:
        urllib.request.urlopen(request, timeout=_PROBE_SECONDS).close()
    except urllib.error.HTTPError:
        pass
    except OSError as error:
        return getattr(error, "reason", error)
    return None
