"""Training and validation steps on fake CUDA tensors, which have shapes and dtypes but no GPU.

It replaces parts of torch that would ask the driver, so it needs a process of its own:

python -m tests.fake_cuda CONFIG:BACKEND:DTYPE...
"""

import json
import logging
import sys
from collections import Counter
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.logging import MMLogger
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope
from mmpretrain.structures import DataSample
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from spformer_mm.config.building import build_model
from spformer_mm.config.from_data import has_unset_num_classes, set_num_classes
from spformer_mm.config.loading import is_classification, load_config
from spformer_mm.datasets.packing import FastPackSegInputs
from spformer_mm.ops import backend
from spformer_mm.ops.verdicts import KERNEL_OPS, Verdict

GPU = torch.device('cuda:0')
_NO_LAUNCH = {'empty', 'empty_like', 'empty_strided', 'new_empty', 'new_empty_strided'}
_NO_LAUNCH |= {'_unsafe_view', 'lift_fresh'}
_PRODUCTS = {'mm', 'bmm', 'addmm', 'baddbmm', 'convolution'}
_READ_BACKS = {'_local_scalar_dense', 'nonzero', 'masked_select', 'equal', '_unique2'}


class DeviceError(AssertionError):
    """An op that a CUDA or MPS device would reject, or that would synchronize the host."""


class LaunchCounter(TorchDispatchMode):
    """Counts the ops that would launch on the GPU, and raises ``DeviceError``."""

    def __init__(self, uploads=False):
        super().__init__()
        self.launches, self.uploads = Counter(), uploads

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.overloadpacket.__name__
        inputs = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        if op.namespace == 'prim' or op.is_view or name in _NO_LAUNCH:
            return op(*args, **(kwargs or {}))
        on_gpu, on_host = any(t.is_cuda for t in inputs), any(t.is_cpu and t.ndim for t in inputs)
        if on_gpu and name in _READ_BACKS:
            raise DeviceError(f'{name} reads back from the GPU')
        if on_gpu and on_host and not self.uploads:
            raise DeviceError(f'{name} is given a CPU tensor')
        if name in _PRODUCTS and len({t.dtype for t in inputs}) > 1:
            raise DeviceError(f'{name} mixes dtypes')
        result = op(*args, **(kwargs or {}))
        outputs = [t for t in tree_leaves(result) if isinstance(t, torch.Tensor)]
        if any(t.is_cuda and t.dtype == torch.float64 for t in (*inputs, *outputs)):
            raise DeviceError(f'{name} puts float64 on the device')
        if on_gpu and any(t.is_cpu for t in outputs) and name == '_to_copy':
            raise DeviceError('a tensor is read back from the GPU')
        if on_host and any(t.is_cuda for t in outputs) and not self.uploads:
            raise DeviceError(f'{name} uploads a CPU tensor')
        self.launches[name] += on_gpu or any(t.is_cuda for t in outputs)
        return result


def _run_fused_attention(query, key, value, *_, **__):
    """What a GPU would choose; with no driver, torch takes its unfused path."""
    inputs = (query, key, value)
    if not torch.is_autocast_enabled('cuda'):
        return torch.ops.aten._scaled_dot_product_efficient_attention(*inputs, None, False)[0]
    low = [tensor.to(torch.get_autocast_dtype('cuda')) for tensor in inputs]
    return torch.ops.aten._scaled_dot_product_flash_attention(*low)[0]


def create_fake_mode():
    for target, replacement in {
        'torch.cuda.amp.common.amp_definitely_not_available': lambda: False,
        'torch.cuda.is_bf16_supported': lambda *_, **__: True,
        'torch.nn.functional.scaled_dot_product_attention': _run_fused_attention,
    }.items():
        mock.patch(target, replacement).start()
    mock.patch.object(backend, 'get_unavailable_reason', return_value=None).start()
    verdicts = dict.fromkeys(KERNEL_OPS, Verdict(triton_ms=1, torch_ms=2))
    mock.patch.object(backend, 'get_verdicts', return_value=verdicts).start()
    MMLogger.get_current_instance().setLevel(logging.ERROR)
    return FakeTensorMode(allow_non_fake_inputs=True)


def _move(model):
    for module in model.modules():
        for tensors in (module._parameters, module._buffers):
            for name, real in tensors.items():
                if real is None:
                    continue
                fake = torch.empty_strided(real.shape, real.stride(), dtype=real.dtype, device=GPU)
                is_parameter = tensors is module._parameters
                tensors[name] = (
                    torch.nn.Parameter(fake, real.requires_grad) if is_parameter else fake
                )
    model.data_preprocessor._device = GPU


@torch.no_grad()
def _backward(loss):
    """Calls each node by hand, latest first: autograd's engine would ask for CUDA streams."""
    nodes, stack = set(), [loss.grad_fn]
    while stack:
        nodes.add(node := stack.pop())
        stack += [parent for parent, _ in node.next_functions if parent and parent not in nodes]
    pending = {(loss.grad_fn, 0): torch.ones_like(loss)}
    leaves = {node for node in nodes if hasattr(node, 'variable')}
    for node in sorted(nodes - leaves, key=lambda node: -node._sequence_nr()):
        incoming = [pending.pop((node, i), None) for i in range(len(node._input_metadata))]
        outgoing = getattr(node, 'apply', node)(*incoming)
        outgoing = outgoing if isinstance(outgoing, tuple | list) else [outgoing]
        for edge, gradient in zip(node.next_functions, outgoing, strict=False):
            if edge[0] and gradient is not None:
                meta = edge[0]._input_metadata[edge[1]]
                gradient = gradient.sum_to_size(meta.shape).to(meta.dtype)
                pending[edge] = pending[edge] + gradient if edge in pending else gradient
    for leaf in leaves:
        parameter, gradient = leaf.variable, pending[leaf, 0]
        parameter.grad = gradient.contiguous()


def _make_batch(config, count, height, width):
    images = torch.zeros(count, height, width, 3, dtype=torch.uint8).permute(0, 3, 1, 2)
    if is_classification(config):
        samples = [DataSample().set_gt_label(torch.zeros(1).long()) for _ in range(count)]
        return {'inputs': images[..., :224, :224].contiguous(), 'data_samples': samples}
    labels = np.zeros((height, width), np.uint8)
    loaded = dict(gt_seg_map=labels, ori_shape=labels.shape, img_shape=labels.shape)
    packed = [FastPackSegInputs()({**loaded, 'img': im.permute(1, 2, 0).numpy()}) for im in images]
    return pseudo_collate(packed)


class Launches(NamedTuple):
    training: Counter  # without the optimizer's step
    validation: Counter


def count_launches(mode, name, dtype=torch.bfloat16, ops='torch', tamper=lambda model: None):
    """The launches of a second step on two 512x512 crops, and of validating a 512x683 image."""
    config = load_config(name)
    if 'ade20k' not in name and config.model.backbone.get('arch'):
        config.model.backbone.out_indices = 2  # Only ADE20K's counts are read.
    if has_unset_num_classes(config):
        set_num_classes(config, 11)
    model = build_model(config)
    backend.set_backend(model, ops, GPU)
    crops, images = (
        [_make_batch(config, *size) for _ in range(3)] for size in ((2, 512, 512), (1, 512, 683))
    )
    with mode, DefaultScope.overwrite_default_scope(config.default_scope):
        _move(model)
        tamper(model)
        optimizer = build_optim_wrapper(model, config.optim_wrapper).optimizer

        def run_counted(batch, kind, autocast):
            with torch.autocast('cuda', dtype, enabled=autocast):
                with LaunchCounter(uploads=True) as loading:
                    data = model.data_preprocessor(batch, kind == 'loss')
                with LaunchCounter() as running:
                    result = model._run_forward(data, kind)
            with running:
                if kind == 'loss':
                    _backward(model.parse_losses(result)[0])
            return loading.launches + running.launches

        for _ in range(2):
            optimizer.zero_grad()
            training = run_counted(crops.pop(), 'loss', True)
            if unused := [n for n, p in model.named_parameters() if p.grad is None]:
                raise DeviceError(f'no gradient reaches {unused[0]}')
            optimizer.step()
        model.eval()
        with torch.no_grad():
            for autocast in (True, False, False):
                validation = run_counted(images.pop(), 'predict', autocast)
    return Launches(training, validation)


def _inject_cpu_tensor(model):
    model.backbone.stages['0'].iterations[0].no_bias = torch.zeros(64, device='cpu')


if __name__ == '__main__':
    fake = create_fake_mode()
    # mmseg's own heads read back as they compute their accuracy.
    mock.patch(
        'mmseg.models.decode_heads.decode_head.accuracy', lambda x, *_, **__: x.mean().detach()
    ).start()
    for case in sys.argv[1:]:
        config_name, ops_name, precision, *injections = case.split(':')
        try:
            launch_counts = count_launches(
                fake,
                config_name,
                getattr(torch, precision),
                ops_name,
                *[_inject_cpu_tensor] * len(injections),
            )
            outcome = [launches.total() for launches in launch_counts]
        except DeviceError as error:
            outcome = str(error)
        print(json.dumps({case: outcome}), flush=True)
