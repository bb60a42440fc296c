# Five PointConv layers, and no convolution.
model = dict(
    type='SuperpixelClassifier',
    backbone=dict(
        type='SPNet',
        in_channels=1,
        stem_channels=(),
        widths=(24, 48, 96),
        depths=(1, 2, 2),
        grids=(14, 7, 4),
        residual=False,
        out_channels=None,
    ),
    head=dict(type='LinearClsHead', num_classes=10),
)
