import numpy as np
import pytest
import torch
from mmengine.dataset import pseudo_collate
from torch.utils.data._utils.pin_memory import pin_memory

from spformer_mm.datasets.packing import FastPackSegInputs


@pytest.mark.filterwarnings('error:The shape of value')
@pytest.mark.parametrize('dtype, size', [(np.uint8, 1), (np.uint16, 4)])
def test_labels_are_pinned_narrow_and_widened_on_transfer(dtype, size, monkeypatch):
    labels = np.array([[0, np.iinfo(dtype).max]], dtype)
    packed = FastPackSegInputs()(
        dict(img=np.zeros((1, 2, 3), np.uint8), gt_seg_map=labels, ori_shape=(1, 2))
    )
    pinned = []
    monkeypatch.setattr(torch.Tensor, 'pin_memory', lambda t, *_: pinned.append(t) or t)
    (sample,) = pin_memory(pseudo_collate([packed]))['data_samples']
    assert [(t.shape, t.element_size()) for t in pinned] == [((3, 1, 2), 1), ((1, 1, 2), size)]
    transferred = sample.to('cpu')
    assert transferred.gt_sem_seg.data.dtype == torch.int64 and transferred.ori_shape == (1, 2)
    assert transferred.gt_sem_seg.data[0].tolist() == labels.tolist()
