"""Restoring the optimizer and the parameter schedulers from a checkpoint."""

import warnings
from typing import Any

from spformer_mm.checkpoints.migration import infer_optimizer_parameters
from spformer_mm.checkpoints.plain_data import get_stored_config
from spformer_mm.errors import UserError

from .optimizer import FusedOptimConstructor, merge_param_groups

_MISMATCH = (
    'cannot be resumed: its optimizer state does not match optim_wrapper, param_scheduler or the '
    'frozen layers of this config'
)


def get_parameter_names(model: Any, groups: list[dict]) -> list[str]:
    """Return the names of the parameters in the optimizer's ``groups``, in order."""
    names = {parameter: name for name, parameter in model.named_parameters()}
    return [names.get(parameter, '') for group in groups for parameter in group['params']]


def restore_training_state(runner: Any, checkpoint: dict, source: str = 'checkpoint') -> None:
    """Restore the optimizer state by parameter name, and learning rates from the current config."""
    meta, wrapper = checkpoint['meta'], runner.optim_wrapper
    runner.train_loop._epoch, runner.train_loop._iter = meta['epoch'], meta['iter']
    schedulers, saved = runner.param_schedulers or [], checkpoint['optimizer']
    if any(getattr(scheduler, 'need_val_args', False) for scheduler in schedulers):
        sizes = [
            [len(group['params']) for group in state['param_groups']]
            for state in (saved, wrapper.state_dict())
        ]
        if sizes[0] != sizes[1] or len(schedulers) != len(checkpoint.get('param_schedulers', ())):
            raise UserError(f'{source}: {_MISMATCH}')
        wrapper.load_state_dict(saved)
        for scheduler, state in zip(schedulers, checkpoint['param_schedulers'], strict=True):
            scheduler.load_state_dict(state)
        return
    _replay_schedulers(
        schedulers, meta, len(runner.train_dataloader) if runner.train_loop.by_epoch else None
    )
    names = get_parameter_names(runner.bare_model, wrapper.optimizer.param_groups)
    saved_names = checkpoint.get('optimizer_parameters') or _infer_names(runner, checkpoint, names)
    if saved_names is None:
        raise UserError(f'{source}: {_MISMATCH}')
    state_by_name = {saved_names[index]: state for index, state in saved['state'].items()}
    state = wrapper.state_dict()
    state['state'] = {
        index: state_by_name[name] for index, name in enumerate(names) if name in state_by_name
    }
    if 'loss_scaler' in state and saved.get('loss_scaler'):
        state['loss_scaler'] = saved['loss_scaler']
    wrapper.load_state_dict(state)


def _replay_schedulers(schedulers: list, meta: dict, epoch_length: int | None) -> None:
    """Repeat every scheduler step of the run, since each value derives from the previous one."""
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', 'Detected call of `scheduler.step')
        for step in range(1, meta['iter'] + 1):
            due = [scheduler for scheduler in schedulers if not scheduler.by_epoch]
            if epoch_length and step % epoch_length == 0:
                due += [scheduler for scheduler in schedulers if scheduler.by_epoch]
            for scheduler in due:
                scheduler.step()


def _infer_names(runner: Any, checkpoint: dict, current_names: list[str]) -> list[str] | None:
    model, config = runner.bare_model, get_stored_config(checkpoint['meta']) or runner.cfg

    def list_upstream_groups(options: dict) -> list[list[str]]:
        rules = FusedOptimConstructor({'optimizer': options['optimizer']}, options['paramwise_cfg'])
        groups = merge_param_groups(rules.build_upstream_groups(model))
        return [get_parameter_names(model, [group]) for group in groups]

    shapes = {name: parameter.shape for name, parameter in model.named_parameters()}
    options = config.get('optim_wrapper') or {}
    return infer_optimizer_parameters(
        checkpoint['optimizer'], options, current_names, shapes, list_upstream_groups
    )
