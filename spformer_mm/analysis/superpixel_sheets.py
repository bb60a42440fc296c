"""Contact sheets and label maps of superpixels. Classical methods import no PyTorch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spformer_mm.apis.inputs import Inputs, find_inputs, process_images
from spformer_mm.errors import UserError
from spformer_mm.fileio.encoding import encode_image, encode_labels
from spformer_mm.fileio.outputs import Outputs
from spformer_mm.indexing.bands import Bands, to_display_bgr
from spformer_mm.superpixels import GENERATORS
from spformer_mm.superpixels.connectivity import enforce_connectivity
from spformer_mm.visualization.drawing import draw_boundaries, draw_contact_sheet, fill_mean_colors


@dataclass
class SuperpixelSheetWriter:
    """Writes ``NAME/COUNT.png``, with a column per learned association and per method."""

    predictor: Any  # A Predictor, or None for ``methods`` alone.
    methods: Sequence[str]  # Keys of GENERATORS.
    save_labels: bool = False  # Also write each column as ``NAME/COUNT_labels/COLUMN.png``.
    connected: bool = False  # Merge the learned superpixels' disconnected fragments.

    def write(
        self, inputs: Inputs, directory: Path, counts: Sequence[int], overwrite: bool = False
    ) -> list[str]:
        """Write each image's files for each number of superpixels, and return the errors."""
        names, failures = find_inputs(inputs, directory)
        if predictor := self.predictor:
            blank = np.zeros((32, 32, predictor.bands.count), predictor.bands.dtype)
            columns = [*predictor.superpixels(blank, 4), *self.methods]
            read, model_id = predictor.read, predictor.fingerprint
        else:
            columns, read, model_id = list(self.methods), Bands().read, self.methods[0]
        suffixes = [f'_labels/{column.replace("/", "_")}' for column in dict.fromkeys(columns)]
        suffixes = ['', *suffixes * self.save_labels]
        filenames = [f'{count}{suffix}.png' for count in counts for suffix in suffixes]
        paths = [directory / name / filename for name in names.values() for filename in filenames]
        outputs = Outputs(directory, paths, names, overwrite, ('superpixels', model_id))

        def encode(image: np.ndarray) -> list[bytes]:
            return [content for count in counts for content in self._encode_files(image, count)]

        for path, contents in process_images(read, list(names), encode, failures):
            for filename, content in zip(filenames, contents, strict=True):
                outputs.write(directory / names[path] / filename, content)
        outputs.remove_stale_outputs()
        return failures

    def _encode_files(self, image: np.ndarray, count: int) -> list[bytes]:
        maps = self.predictor.superpixels(image, count) if self.predictor else {}
        image, zoom = to_display_bgr(image), math.ceil(256 / image.shape[1])
        if self.connected:
            min_size = image[..., 0].size // count // 4
            maps = {
                name: enforce_connectivity(m.astype(np.int32), image, min_size)
                for name, m in maps.items()
            }
        maps |= {name: GENERATORS[name](image[..., ::-1], count) for name in self.methods}
        rows = [
            [draw_boundaries(image, labels, zoom) for labels in maps.values()],
            [fill_mean_colors(image, labels) for labels in maps.values()],
        ]
        contents = [encode_image(Path('sheet.png'), draw_contact_sheet(rows, list(maps)))]
        for name, labels in maps.items() if self.save_labels else ():
            if labels.max() > 65535:
                raise UserError(f'{name} has label {labels.max()}; a 16-bit PNG holds up to 65535')
            contents.append(encode_labels(labels, 65536))
        return contents
