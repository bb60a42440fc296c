_base_ = [
    '../_base_/models/classifier.py',
    '../_base_/datasets/imagenet_448.py',
    '../_base_/schedules/deit_300e.py',
    '../_base_/runtimes/classification.py',
]

model = dict(
    backbone=dict(type='SPFormer', pixel_stride=8, img_size=448),
    neck=dict(type='GlobalAveragePooling'),
)
