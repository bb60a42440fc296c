# DeiT-T with a linear classifier, from random weights.
_base_ = [
    '../_base_/models/deit_t16.py',
    '../_base_/datasets/camvid.py',
    '../_base_/schedules/scratch_4k.py',
    '../_base_/runtimes/segmentation.py',
]

model = dict(
    data_preprocessor=dict(size_divisor=16),
    backbone=dict(img_size=224, drop_path_rate=0.1, init_cfg=None),
    decode_head=dict(num_classes=11),
    test_cfg=dict(mode='slide', crop_size=(224, 224), stride=(144, 128)),
)
train_dataloader = dict(batch_size=8)
