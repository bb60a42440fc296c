"""Ops that a GPU would reject or that would synchronize the host, detected without a GPU."""

import json
import os
import subprocess
import sys

from .support import ROOT

FAMILIES = [
    'baselines/ade20k_deit_s16:torch:bfloat16',
    'spformer/ade20k_s16:torch:bfloat16',
    'spformer/ade20k_s16:auto:bfloat16',
    'spformer/ade20k_s16_paper:torch:float16',
    'spformer/camvid_t16:torch:bfloat16',
    'spformer/camvid_t16:triton:float16',
    'spformer/decoders/ade20k_s16_upernet:torch:bfloat16',
    'spformer/imagenet_t16_conv:torch:bfloat16',
    'spformer/ablations/imagenet_s32_svit:torch:bfloat16',
    'spformer/ablations/imagenet_s32_learned_position:triton:bfloat16',
    'spformer/ablations/imagenet_hierarchical:torch:bfloat16',
]
INJECTED = 'spformer/ade20k_s16:torch:bfloat16:injected'


def test_model_families_run_on_fake_cuda():
    environment = {k: v for k, v in os.environ.items() if k != 'TRITON_INTERPRET'}
    command = [sys.executable, '-m', 'tests.fake_cuda', *FAMILIES, INJECTED]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]
    results = dict(json.loads(line).popitem() for line in result.stdout.splitlines())
    assert results.pop(INJECTED) == 'cat is given a CPU tensor'
    assert {case: error for case, error in results.items() if isinstance(error, str)} == {}
    baseline, plain, kernels = (results[case] for case in FAMILIES[:3])
    assert plain[0] <= 1.5 * baseline[0] and kernels[0] <= 1.25 * baseline[0]
    assert plain[1] <= 2 * baseline[1]
