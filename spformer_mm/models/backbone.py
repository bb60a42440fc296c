"""The base class of the backbones, and strict checkpoint loading."""

from mmengine.logging import print_log
from mmengine.model import BaseModule, initialize
from timm.models import FeatureInfo
from torch import Tensor, nn

from spformer_mm.checkpoints.serialization import load_weights, read_checkpoint
from spformer_mm.errors import UserError


class Backbone(BaseModule):
    """Initializes its weights on construction. A ``Pretrained`` ``init_cfg`` loads strictly."""

    _is_init: bool
    feature_info: FeatureInfo | None = None  # The channels and stride of each output.
    patch_size: int = 32  # Inputs are padded to a multiple of it.

    def init_weights(self) -> None:
        steps = [] if self._is_init else self.init_cfg or []
        for step in steps if isinstance(steps, list) else [steps]:
            if step['type'] == 'Pretrained':
                self._load_pretrained(step.get('checkpoint'), step.get('prefix') or 'backbone')
            else:
                initialize(self, step)
        self._is_init = True

    def resize_pos_embed(self, weights: dict[str, Tensor], prefix: str = '') -> None:
        """Resize, in place, the position embeddings in ``weights`` to this model's shapes."""

    def get_position_embeddings(self, weights: dict, prefix: str) -> list[tuple[Tensor, str]]:
        """Return each ``[1,h,w,C]`` parameter that ``weights`` contains, with its key."""
        pairs = ((p, prefix + name) for name, p in self.named_parameters(recurse=False))
        return [(p, key) for p, key in pairs if key in weights and weights[key].ndim == p.ndim == 4]

    def _load_pretrained(self, path: str | None, prefix: str) -> None:
        if not path:
            raise UserError(
                'init_cfg.checkpoint is not set; expected the checkpoint of an ImageNet run: pass '
                '--cfg-options model.backbone.init_cfg.checkpoint=PATH'
            )
        weights, prefix = read_checkpoint(path)['state_dict'], prefix.rstrip('.') + '.'
        subset = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
        self.resize_pos_embed(subset or weights)
        load_weights(self, subset or weights, path)
        print_log(f'Loaded all backbone weights from {path}.', logger='current')


def load_model_weights(
    model: nn.Module,
    weights: dict[str, Tensor],
    source: object,
    resample: bool = False,
) -> None:
    """Call ``load_weights`` with a checkpoint of any ``img_size``.

    ``resample=True`` resizes the stored position embeddings, for parameters that an optimizer
    already holds. Otherwise the parameters take the stored shapes, which reproduces the outputs.
    """
    weights = dict(weights)
    for name, backbone in model.named_modules():
        if isinstance(backbone, Backbone):
            if resample:
                backbone.resize_pos_embed(weights, f'{name}.')
            else:
                for parameter, key in backbone.get_position_embeddings(weights, f'{name}.'):
                    parameter.data = parameter.new_empty(
                        *weights[key].shape[:3], parameter.shape[3]
                    )
    load_weights(model, weights, source)
