"""mmengine's Runner, with strict and safe checkpoints, exact resume and DDP on CPUs."""

import itertools
import logging
import time
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import mmengine
import torch
from mmengine.config import Config
from mmengine.dist import master_only
from mmengine.model import (
    BaseTTAModel,
    MMDistributedDataParallel,
    is_model_wrapper,
    revert_sync_batchnorm,
)
from mmengine.runner import Runner
from torch import nn

from spformer_mm.checkpoints.plain_data import to_plain_data
from spformer_mm.checkpoints.serialization import FORMAT_VERSION, write_checkpoint
from spformer_mm.config.validation import validate_config
from spformer_mm.datasets.fingerprint import compute_data_fingerprint
from spformer_mm.errors import UserError
from spformer_mm.models.backbone import load_model_weights
from spformer_mm.ops.backend import describe_backend

from .compiling import compile_tensor_parts
from .device import select_device, select_dtype
from .finetuning import load_finetuning_weights
from .model_setup import setup_model
from .optimizer import with_precision
from .third_party_weights import guard_pretrained_loading
from .training_state import get_parameter_names, restore_training_state
from .workers import configure_env, configure_loader

_UPSTREAM_LOOPS = (None, 'IterBasedTrainLoop', 'EpochBasedTrainLoop')
_FILE_ONLY_PREFIXES = (
    *('\n---', 'Config:', 'Hooks will be executed', 'Distributed training is not used'),
    *('"FileClient" will be', '"HardDiskBackend" is', 'The prefix is not set in metric class'),
)
_HOOK_REPLACEMENTS = {'RuntimeInfoHook': 'DeferredLossHook', 'CheckpointHook': 'SafeCheckpointHook'}


def _with_formatting(config: Config, formatted: bool) -> Config:
    return Config(config._cfg_dict, config.text, config.filename, config.env_variables, formatted)


def _unwrap_model(model: Any) -> Any:
    model = model.module if is_model_wrapper(model) else model
    return model.module if isinstance(model, BaseTTAModel) else model


class InitialCheckpoint(NamedTuple):
    """The checkpoint that a job begins with. It replaces ``load_from`` and ``resume``."""

    checkpoint: dict
    source: str
    resumes: bool = False


class SafeRunner(Runner):
    """It also runs upstream configs: their loop and hooks are replaced by the safe ones."""

    start: InitialCheckpoint | None = None
    _has_loaded: bool
    _instance_counter = itertools.count()

    def __init__(self, *arguments: Any, **options: Any) -> None:
        # The device is no part of the dumped config, which may be resumed on another machine.
        self.device = select_device((options.get('cfg') or {}).pop('device', None))
        if self.device.type == 'cuda':
            torch.cuda.set_device(self.device)
        # Scope, logger and visualizer are shared by name, which changes only once a second.
        if instance_index := next(self._instance_counter):
            options['experiment_name'] = (
                f'{options.get("experiment_name") or "run"}_{instance_index}'
            )
        self.history: dict[str, list] = {}  # curves of [step, value], which checkpoints carry
        # The Runner prints its config three times for the logs, and formatting that takes a second.
        if isinstance(options.get('cfg'), Config):
            options['cfg'] = _with_formatting(options['cfg'], False)
        super().__init__(*arguments, **options)

    @classmethod
    def checked(cls, config: Config, stage: str, start: InitialCheckpoint | None) -> 'SafeRunner':
        """Build a runner, and check its model against the dataset of ``'train'`` or ``'test'``."""
        validate_config(config)
        runner = cls.from_cfg(config)
        dataset = getattr(runner, f'{stage}_dataloader').dataset
        if not len(dataset):
            raise UserError(f'{getattr(dataset, "data_prefix", dataset)}: no images found')
        model, classes = runner.bare_model, getattr(dataset, 'metainfo', {}).get('classes')
        if hasattr(model, 'decode_head') and classes and model.num_classes != len(classes):
            raise UserError(
                f'the model has {model.num_classes} classes, but the dataset has {len(classes)}'
            )
        runner.start = start
        return runner

    @property
    def bare_model(self) -> Any:
        return _unwrap_model(self.model)

    def build_logger(self, *arguments: Any, **options: Any) -> Any:
        logger = super().build_logger(*arguments, **options)
        for handler in logger.handlers:
            if not isinstance(handler, logging.FileHandler):
                handler.addFilter(self._is_printed)
        return logger

    @staticmethod
    def _is_printed(record: logging.LogRecord) -> bool:
        return not str(record.msg).startswith(_FILE_ONLY_PREFIXES)

    def _log_env(self, env_cfg: dict) -> None:
        super()._log_env(env_cfg)
        self.logger.info(f'The environment and the whole config are logged in {self.log_dir}.')

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        with warnings.catch_warnings():  # mmengine passes this deprecated argument to DDP.
            warnings.filterwarnings('ignore', '`broadcast_buffers` is deprecated')
            if not self.distributed:  # The upstream method would ignore our device.
                wrapped = revert_sync_batchnorm(model).to(self.device)
            elif self.device.type == 'cuda':
                wrapped = super().wrap_model(model_wrapper_cfg, model)
            else:  # SyncBN needs GPUs.
                wrapped = MMDistributedDataParallel(
                    module=revert_sync_batchnorm(model),
                    broadcast_buffers=False,
                    find_unused_parameters=self.cfg.get('find_unused_parameters', False),
                )
        setup_model(_unwrap_model(wrapped), self.cfg, self.device)
        self._log_ops_backend(wrapped)
        return wrapped

    def _log_ops_backend(self, model: nn.Module) -> None:
        if any(hasattr(module, 'ops_backend') for module in model.modules()):
            precision, training = self.cfg.get('precision', 'fp32'), self._train_loop is not None
            dtype = select_dtype(precision, self.device, training)
            backend = describe_backend(self.cfg.get('ops_backend', 'auto'), self.device, dtype)
            self.logger.info(f'Device: {self.device}, {dtype}. Superpixel ops: {backend}')

    def setup_env(self, env_cfg: dict) -> None:
        super().setup_env(configure_env(env_cfg, self.distributed))

    def build_dataloader(self, dataloader: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(dataloader, dict):
            dataloader = configure_loader(dataloader, self.device)
        return Runner.build_dataloader(dataloader, *arguments, **options)

    def build_train_loop(self, loop: Any) -> Any:
        if isinstance(loop, dict) and loop.get('type') in _UPSTREAM_LOOPS:
            loop = {key: value for key, value in loop.items() if key != 'by_epoch'}
            loop['type'] = 'ResumableLoop'
        return super().build_train_loop(loop)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(optim_wrapper, dict):
            optim_wrapper = with_precision(
                optim_wrapper, self.cfg.get('precision', 'fp32'), self.device
            )
            self.logger.info(f'The optimizer runs in {optim_wrapper["type"]}.')
        return super().build_optim_wrapper(optim_wrapper)

    def load_or_resume(self) -> None:
        if self._has_loaded or self.start is None:
            return
        (checkpoint, source, resumes), self.start = self.start, None
        self.call_hook('after_load_checkpoint', checkpoint=checkpoint)
        if self._train_loop is not None and not resumes:
            classes = getattr(self.train_dataloader.dataset, 'metainfo', {}).get('classes')
            match = load_finetuning_weights(self.bare_model, checkpoint, source, classes)
            level = logging.INFO if match.is_complete else logging.WARNING
            self.logger.log(level, f'Loaded {source}.\n{match.describe()}'.rstrip())
        else:
            load_model_weights(self.bare_model, checkpoint['state_dict'], source, resample=resumes)
            self.history = checkpoint['meta'].get('history') or {}
            self.logger.info(f'Loaded {source}.')
        self._has_loaded = True
        if resumes:
            restore_training_state(self, checkpoint, source)
            self.logger.info(f'Resumed after iteration {self.iter}.')

    @cached_property
    def config_text(self) -> str:
        return _with_formatting(self.cfg, True).pretty_text

    def mark_config_changed(self) -> None:
        """Make ``config_text`` follow an in-place change of ``cfg``."""
        self.__dict__.pop('config_text', None)

    @cached_property
    def data_fingerprints(self) -> dict[str, str | None]:
        loops = {'train': self.train_loop, 'val': self.val_loop}
        return {
            name: compute_data_fingerprint(loop.dataloader.dataset)
            for name, loop in loops.items()
            if loop
        }

    def register_default_hooks(self, hooks: dict | None = None) -> None:
        hooks = {
            'runtime_info': {'type': 'RuntimeInfoHook'},
            'checkpoint': {'type': 'CheckpointHook', 'interval': 1},
            **(hooks or {}),
        }
        for name, hook in hooks.items():
            if isinstance(hook, dict) and hook['type'] in _HOOK_REPLACEMENTS:
                hooks[name] = {**hook, 'type': _HOOK_REPLACEMENTS[hook['type']]}
        super().register_default_hooks(hooks)

    def dump_config(self) -> None:
        """Do nothing: ``apis.train`` writes the config once the run has passed its checks."""

    def _init_model_weights(self) -> None:
        # A checkpoint is about to replace them all, so the pretrained ones are not needed.
        if self.start is None and not self._has_loaded:
            with guard_pretrained_loading(self.bare_model):
                super()._init_model_weights()

    def _maybe_compile(self, target: str) -> None:
        if options := self.cfg.get('compile'):
            compile_tensor_parts(self.bare_model, **({} if options is True else options))
            self.logger.info('Backbone and head are compiled, so the first steps are slow.')

    @master_only
    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        save_optimizer: bool = True,
        save_param_scheduler: bool = True,
        meta: dict | None = None,
        **_: Any,
    ) -> None:
        """Write mmengine's layout, without the log history that needs unrestricted unpickling."""
        hub = self.message_hub
        best = {key: value for key, value in hub.runtime_info.items() if key.startswith('best_')}
        checkpoint = {
            'meta': {
                'epoch': self.epoch,
                'iter': self.iter,
                **(meta or {}),
                'cfg': self.config_text,
                'resolved_config': to_plain_data(self.cfg.to_dict()),
                'data_fingerprints': self.data_fingerprints,
                'history': self.history,
                'seed': self.seed,
                'experiment_name': self.experiment_name,
                'time': time.strftime('%Y%m%d_%H%M%S'),
                'mmengine_version': mmengine.__version__,
                'spformer_mm_format': FORMAT_VERSION,
                'dataset_meta': getattr(self.train_dataloader.dataset, 'metainfo', {}),
            },
            'state_dict': self.bare_model.state_dict(),
            'message_hub': {
                'log_scalars': {},
                'runtime_info': best,
                'resumed_keys': dict.fromkeys(best, True),
            },
        }
        if save_optimizer:
            checkpoint['optimizer'] = self.optim_wrapper.state_dict()
            groups = self.optim_wrapper.optimizer.param_groups
            checkpoint['optimizer_parameters'] = get_parameter_names(self.bare_model, groups)
        if save_param_scheduler and self.param_schedulers:
            checkpoint['param_schedulers'] = [s.state_dict() for s in self.param_schedulers]
        self.call_hook('before_save_checkpoint', checkpoint=checkpoint)
        write_checkpoint(checkpoint, Path(out_dir, filename))


class QuietRunner(SafeRunner):
    """Prints only warnings, so that a progress bar can use the terminal."""

    @staticmethod
    def _is_printed(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING and SafeRunner._is_printed(record)
