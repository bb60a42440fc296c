import cv2
import pytest
import torch
from mmseg.evaluation import IoUMetric

from spformer_mm.errors import UserError
from spformer_mm.evaluation.iou import ExactIoUMetric


def run_metric(metric_type, pairs, num_classes=5, **options):
    metric = metric_type(iou_metrics=['mIoU', 'mDice', 'mFscore'], **options)
    metric.dataset_meta = dict(classes=list(map(str, range(num_classes))))
    for predicted, target in pairs:
        sample = dict(
            pred_sem_seg=dict(data=predicted), gt_sem_seg=dict(data=target), img_path='a.jpg'
        )
        metric.process(None, [{**sample, 'seg_map_path': 'a.png'}])
    return metric


def test_metric_matches_mmseg():
    pairs = [torch.randint(4, (2, 1, 30, 40)) for _ in range(3)]
    pairs[0][1, :, :9] = 255
    actual, expected = (
        run_metric(metric_type, pairs).evaluate(3) for metric_type in (ExactIoUMetric, IoUMetric)
    )
    assert actual == pytest.approx(expected, abs=1e-4)


def test_areas_are_exact_above_float32_precision():
    labels = torch.zeros(1, 1, 2**24 + 3, dtype=torch.uint8)
    assert [
        area[0].item() for area in run_metric(ExactIoUMetric, [(labels, labels)]).results[0]
    ] == [2**24 + 3] * 4


@pytest.mark.parametrize(
    'target, cause', [(torch.full((1, 2, 3), 5), 'label 5'), (torch.zeros(1, 3, 2), 'its size')]
)
def test_invalid_mask_raises(target, cause):
    with pytest.raises(UserError, match=f'a.png: {cause}'):
        run_metric(ExactIoUMetric, [(torch.zeros(1, 2, 3), target)])


def test_output_dir_keeps_labels_above_255():
    labels = torch.full((1, 1, 3), 259)
    run_metric(ExactIoUMetric, [(labels, labels)], num_classes=300, output_dir='out')
    assert cv2.imread('out/a.png', cv2.IMREAD_UNCHANGED).tolist() == [[259] * 3]
