# The dataset at --data-root, at its native resolution. The classes are inferred from it.
_base_ = 'segmentation.py'

train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations'),
    dict(type='RandomScaleCrop', crop_size=(512, 512), ratio_range=(0.5, 2.0), cat_max_ratio=0.75),
    dict(type='FastRandomFlip', prob=0.5),
    dict(type='FastPhotoMetricDistortion'),
    dict(type='FastPackSegInputs'),
]
test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations'),
    dict(type='PackSegInputs'),
]
train_dataloader = dict(
    batch_size=4,
    dataset=dict(type='FolderDataset', data_root=None, split='train', pipeline=train_pipeline),
)
val_dataloader = dict(
    dataset=dict(type='FolderDataset', data_root=None, split='val', pipeline=test_pipeline),
)
test_dataloader = val_dataloader
