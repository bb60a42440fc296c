"""The trained model that ``fit --from`` starts from, its cached views and its score."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmengine.config import Config
from mmengine.hooks import Hook

from spformer_mm.apis.data import recover_split_record
from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.config.from_checkpoint import build_config_from_checkpoint
from spformer_mm.config.loading import iter_nested_dicts
from spformer_mm.engine.hooks.cache_tokens import cache_backbone_outputs, count_cached_views
from spformer_mm.engine.hooks.report import ReportHook
from spformer_mm.errors import UserError
from spformer_mm.indexing.annotations import build_unnamed_labels
from spformer_mm.indexing.index import DatasetIndex, index_dataset
from spformer_mm.indexing.meta import DatasetMeta
from spformer_mm.models.vit.backbone import resolve_arch

_SUPPRESSED_LOGIT = -1e4


class EarlierModel(NamedTuple):
    path: Path
    model: dict  # its config, with a frozen backbone and num_classes=None
    meta: DatasetMeta
    scale: float

    @property
    def task(self) -> str:
        return 'segmentation' if 'decode_head' in self.model else 'classification'

    @property
    def is_fast(self) -> bool:
        return self.model['backbone'].get('patch_size') == 32


def read_earlier_model(path: Path) -> EarlierModel:
    """Read a model or checkpoint of ``fit``. Raise ``UserError`` for any other."""
    meta = read_checkpoint(path)['meta']
    config = build_config_from_checkpoint(meta, path)
    model = config.model.to_dict()
    types = {part.get('type') for part in iter_nested_dicts(model)}
    is_fit_model = 'CachedTokenClassifier' in types or {'PlainViT', 'TokenMixer'} <= types
    if 'onnx_model' in meta or not is_fit_model:
        raise UserError(
            f'{path}: --from takes a .safetensors or .pth model that fit trained. Continue any '
            'other with spformer-mm train CONFIG --cfg-options load_from=CHECKPOINT'
        )
    for part in iter_nested_dicts(model):
        if 'num_classes' in part:
            part['num_classes'] = None
    model['backbone']['frozen_stages'] = resolve_arch(model['backbone']['arch']).depth
    steps = iter_nested_dicts(config.test_dataloader)
    scale = next((step['factor'] for step in steps if step.get('type') == 'Rescale'), 1.0)
    return EarlierModel(path, model, DatasetMeta.from_dict(meta.get('dataset_meta')), scale)


def index_for_model(root: Path, earlier: EarlierModel, options: dict) -> tuple[DatasetIndex, dict]:
    """Index ``root`` with the model's bands, leaving its training images out of validation.

    Returns:
        The index, and the config's ``fixed_index`` with which ``train`` builds the same one.
    """
    meta, record = earlier.meta, recover_split_record(earlier.meta)
    options = {**options, 'task': None, 'bands': meta.bands, 'split_record': record}
    index, fixed_index = index_dataset(root, **options), {'bands': asdict(meta.bands)}
    if index.task != earlier.task:
        raise UserError(f'{earlier.path} is a {earlier.task} model, but {root} is for {index.task}')
    if not (record and record.trained) and index.meta.held_out:
        # Without a record, only the images that the model held out are known to be unseen.
        try:
            index = index_dataset(root, held_out=meta.held_out, **options)
        except UserError as error:
            raise UserError(
                f'{earlier.path} has no record of its training images, and {root} has none of its '
                'validation images. Add a val directory of images that it was not trained on'
            ) from error
        return index, fixed_index | {'held_out': meta.held_out}
    if index.scoring['val'].get('trained_count'):
        raise UserError(
            f'{earlier.path} was trained on every validation image of {root}. Add a val '
            'directory of other images'
        )
    return index, fixed_index


def apply_earlier_model(config: Config, earlier: EarlierModel, fixed_index: dict) -> None:
    config.model, config.fixed_index = earlier.model, fixed_index
    config.load_from = str(earlier.path.absolute())


class ReusedViewsHook(Hook):
    """Adds up to ``max_count`` views from the token cache to the run and to its config."""

    priority = 'HIGH'

    def __init__(self, max_count: int) -> None:
        self.max_count = max_count

    def before_train(self, runner: Any) -> None:
        if not runner.iter and any(counts := count_cached_views(runner, self.max_count)):
            runner.train_dataloader.dataset.reused_views = counts
            runner.cfg.train_dataloader.dataset.reused_views = counts
            runner.mark_config_changed()


class InitialScoreHook(Hook):
    """Validates the loaded weights before the first step, as ``report.extra_scores['before']``."""

    priority = 'HIGH'

    def __init__(self, earlier: EarlierModel, report: ReportHook) -> None:
        self.earlier, self.report = earlier, report

    @torch.no_grad()
    def before_train(self, runner: Any) -> None:
        if runner.iter or runner.val_loop is None:
            return
        model, loader = runner.bare_model.eval(), runner.val_dataloader
        classes, known = tuple(loader.dataset.metainfo['classes']), self.earlier.meta.classes
        is_unnamed = any(c == build_unnamed_labels(len(c)).classes for c in (classes, known))
        is_new = torch.tensor([not is_unnamed and name not in known for name in classes])
        if is_new.all() or (is_unnamed and len(classes) != len(known)):
            return  # No classifier row was loaded.
        # The earlier model cannot predict a new class, whose row is random.
        is_segmentor = hasattr(model, 'decode_head')
        bias = (model.decode_head.conv_seg if is_segmentor else model.head.fc).bias
        initial_bias = bias.clone()
        bias[is_new] = _SUPPRESSED_LOGIT
        with cache_backbone_outputs(runner):
            for batch in loader:
                runner.val_evaluator.process(model.val_step(batch), batch)
        bias.copy_(initial_bias)
        metrics = runner.val_evaluator.evaluate(len(loader.dataset))
        self.report.extra_scores['before'] = {key: float(value) for key, value in metrics.items()}
