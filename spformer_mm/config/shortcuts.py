"""Command-line flags that each set several config keys."""

from mmengine.config import Config

from spformer_mm.errors import UserError

from .loading import iter_nested_dicts


def set_steps(config: Config, steps: int) -> None:
    """Set ``train_cfg.max_iters``. Raise ``UserError`` for an epoch-based config."""
    if 'max_iters' not in config.train_cfg:
        raise UserError(
            f'{config.filename} counts epochs; use --cfg-options train_cfg.max_epochs=N'
        )
    config.train_cfg.max_iters = steps


def set_crop(config: Config, crop_size: int) -> None:
    """Set the size of the crop, the padding, the position embedding and the sliding window."""
    crops = [
        transform
        for transform in iter_nested_dicts(config.train_dataloader)
        if 'crop_size' in transform
    ]
    if not crops or 'decode_head' not in config.model:
        raise UserError(f'{config.filename}: --crop is for segmentors that train on crops')
    model = config.model
    for transform in crops:
        transform['crop_size'] = (crop_size, crop_size)
    for preprocessor in (model.get('data_preprocessor'), config.get('data_preprocessor')):
        if preprocessor and preprocessor.get('size'):
            preprocessor['size'] = (crop_size, crop_size)
    if isinstance(model.backbone.get('img_size'), int):
        model.backbone.img_size = crop_size
    if (test_cfg := model.get('test_cfg') or {}).get('crop_size'):
        pairs = zip(test_cfg['stride'], test_cfg['crop_size'], strict=True)
        test_cfg.update(
            stride=tuple(crop_size * s // old for s, old in pairs), crop_size=(crop_size, crop_size)
        )
