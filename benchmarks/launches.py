"""Ops that a step dispatches to the GPU, counted on fake CUDA tensors, so no GPU is needed."""

from tests import fake_cuda

from .timing import print_table

BASELINE = 'DeiT-S, linear head'
CANDIDATES = {
    BASELINE: ('baselines/ade20k_deit_s16', 'torch'),
    'DeiT-S, with the loss kernel': ('baselines/ade20k_deit_s16', 'triton'),
    'SPFormer-S, PyTorch': ('spformer/ade20k_s16', 'torch'),
    'SPFormer-S, kernels': ('spformer/ade20k_s16', 'triton'),
}

if __name__ == '__main__':
    mode = fake_cuda.create_fake_mode()
    counts = {
        title: [launches.total() for launches in fake_cuda.count_launches(mode, config, ops=ops)]
        for title, (config, ops) in CANDIDATES.items()
    }
    training, validation = counts[BASELINE]
    print_table(
        'Ops dispatched on ADE20K',
        ['', 'training step', 'over DeiT', 'validation', 'over DeiT'],
        [[title, t, t / training, v, v / validation] for title, (t, v) in counts.items()],
    )
