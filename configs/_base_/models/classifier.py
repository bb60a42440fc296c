# Settings shared by the ImageNet classifiers: DeiT's regularization.
model = dict(
    type='AutoImageClassifier',
    backbone=dict(arch='small', drop_path_rate=0.1),
    head=dict(
        type='LinearClsHead',
        num_classes=1000,
        loss=dict(type='LabelSmoothLoss', label_smooth_val=0.1, mode='original'),
    ),
    train_cfg=dict(augments=[dict(type='Mixup', alpha=0.8), dict(type='CutMix', alpha=1.0)]),
)
